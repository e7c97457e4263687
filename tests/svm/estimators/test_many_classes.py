"""The limit on the number of classes, and memory use below it."""

import tracemalloc

import numpy as np

import svm
from tests.support.scripts import linux_only, run_script


@linux_only
def test_too_many_classes_are_refused_under_a_memory_and_time_cap():
    script = """
    import resource, time, numpy as np, pytest, qpkit, svm

    estimators = [svm.SVC(), svm.NuSVC(), svm.SVCCV(), svm.KernelLogistic(), svm.KernelDiscriminant()]
    linear = svm.LinearSVC()
    X = np.arange(200_000.0)[:, None]
    used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10,) * 2)
    for estimator in [*estimators, linear]:
        with pytest.raises(ValueError, match="100000 classes, above the limit of 50000"):
            estimator.fit(X, np.arange(len(X)) // 2)
    for estimator in estimators:
        with pytest.raises(qpkit.TooLargeError, match="too many classes"):
            estimator.fit(X, np.arange(len(X)) // 10)
    print("refused")
    """
    assert run_script(script) == ["refused"]


def test_discriminant_memory_is_quadratic_in_the_class_count():
    class_count = 250
    rng = np.random.default_rng(0)
    y = np.arange(3 * class_count) // 3
    X = rng.normal(size=(class_count, 10))[y] + 0.01 * rng.normal(size=(len(y), 10))
    model = svm.KernelDiscriminant().fit(X[:600], y[:600] % 3)  # loads the compiled code
    tracemalloc.start()
    model.fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * class_count**3 / 2
    assert model.score(X, y) == 1
