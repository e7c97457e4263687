"""Sphinx configuration of the API reference: sphinx-build -W docs/api build/api"""

project = "qpkit and svm"
extensions = ["sphinx.ext.autodoc", "numpydoc"]
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types
default_role = "literal"
numpydoc_show_class_members = False


def skip_scikit_learn_member(app, what, name, member, skip, options):
    """Methods inherited from scikit-learn are documented there."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn") or None


def setup(app):
    app.connect("autodoc-skip-member", skip_scikit_learn_member)
