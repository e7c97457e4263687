"""Support vector machines with scikit-learn's interface. Every fit is a QP that qpkit solves."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `svm --help` does not load scikit-learn.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("io", "kernels", "plot", "problems")]
