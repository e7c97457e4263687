"""The exports and docstrings of svm, as type checkers, editors and `help` see them."""

import doctest
import inspect
import re

import pytest

import svm
from tests.support.svm_samples import make_data_for

EXPORTS = [getattr(svm, name) for name in svm.__all__]
ESTIMATORS = [export for export in EXPORTS if hasattr(export, "fit")]
FUNCTIONS = list(filter(inspect.isfunction, [*EXPORTS, *vars(svm.problems).values()]))


def list_entries(documented, section):
    """Return the names in one section of a numpydoc docstring."""
    sections = re.split(r"^(\w+)\n-+\n", documented.__doc__, flags=re.MULTILINE)
    return re.findall(r"^(\w+) : ", sections[sections.index(section) + 1], flags=re.MULTILINE)


@pytest.mark.parametrize("documented", ESTIMATORS + FUNCTIONS)
def test_docstring_lists_the_parameters_in_order(documented):
    assert list_entries(documented, "Parameters") == list(inspect.signature(documented).parameters)


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_methods_document_their_parameters_and_result(estimator_class):
    methods = [
        method
        for name, method in inspect.getmembers(estimator_class, inspect.isfunction)
        if not name.startswith("_") and method.__module__.startswith("svm.")
    ]
    assert methods
    for method in methods:
        assert list_entries(method, "Returns")
        if parameters := list(inspect.signature(method).parameters)[1:]:
            assert list_entries(method, "Parameters") == parameters


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_fitted_attributes_are_declared_and_documented(estimator_class):
    estimator = estimator_class(**({"Cs": 1, "gammas": 1} if "CV" in estimator_class.__name__ else {}))
    fitted = {name for name in vars(estimator.fit(*make_data_for(estimator))) if name.endswith("_")}
    declared = {name for base in estimator_class.__mro__ for name in inspect.get_annotations(base)}
    assert fitted <= declared
    assert fitted <= set(list_entries(estimator_class, "Attributes"))


@pytest.mark.parametrize("documented", ESTIMATORS + FUNCTIONS)
def test_docstring_example_runs(documented):
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, None)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted and not result.failed
