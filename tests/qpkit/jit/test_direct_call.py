"""`call_overload`, and that the keys which qpkit passes to it determine the argument types."""

import dataclasses

import numpy as np
import pytest

import qpkit
from qpkit.jit import direct_call
from qpkit.linalg.rows import multiply_rows
from qpkit.validation.arrays import to_sparse_rows
from tests.support import planted


def test_each_key_keeps_its_own_overload():
    matrix = np.array([[1.0, 2.0], [0.0, 3.0]])
    for rows in [matrix, to_sparse_rows(matrix)] * 2:
        out = np.empty(2)
        direct_call.call_overload(multiply_rows, type(rows), rows, np.array([1.0, 10.0]), out)
        assert out.tolist() == [21.0, 30.0]


@dataclasses.dataclass
class CheckedOverload:
    function: object
    overload: object

    def entry_point(self, *arguments):
        assert tuple(map(self.function.typeof_pyval, arguments)) == self.overload.signature.args
        return self.overload.entry_point(*arguments)


class CheckedOverloads(dict):
    def __setitem__(self, key, overload):
        super().__setitem__(key, CheckedOverload(key[0], overload))


@pytest.mark.parametrize("generate", [planted.generate_optimal, planted.generate_infeasible])
def test_keys_determine_the_argument_types(monkeypatch, generate):
    overloads = CheckedOverloads()
    monkeypatch.setattr(direct_call, "_overloads", overloads)
    for hessian in planted.HESSIANS:
        for is_sparse in (False, True):
            qp = generate(0, n=40, hessian=hessian, sparse=is_sparse).qp
            solution = qpkit.solve(qp, "interior_point")
            assert qpkit.solve(qp, "interior_point", warm_start=solution).status.settled
    assert overloads
