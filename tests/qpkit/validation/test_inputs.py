"""Invalid data is refused with its cause, and every array format gives the same problem."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import qpkit
from tests.support.small_problems import ALL_ARGUMENTS, TWO_ROWS

inf = np.inf


@pytest.mark.parametrize("form", [np.array, sparse.csc_array])
@pytest.mark.parametrize(
    ("G", "message"),
    [
        ([[1.0, 2], [2, 1]], "not convex"),
        ([[1.0, 0], [0, -1e-6]], "not convex"),
        ([[1e-12, 2e-12], [2e-12, 1e-12]], "not convex"),
        ([[0.0, 1], [1, 0]], "not convex"),
        ([[4.0, 2], [0, 4]], r"not symmetric.*G \+ G.T"),
        ([[4e-12, 0], [2e-12, 4e-12]], "not symmetric"),
    ],
)
def test_bad_hessian(G, message, form):
    with pytest.raises(ValueError, match=message):
        qpkit.QP(form(G), np.zeros(2), lb=-1, ub=1)


@pytest.mark.parametrize("n", [4, 5, 7, 18])
def test_one_asymmetric_entry_is_found_anywhere(n):
    for i, j in zip(*np.nonzero(1 - np.eye(n))):
        G = np.eye(n)
        G[i, j] = 0.1
        with pytest.raises(ValueError, match="not symmetric"):
            qpkit.QP(G, np.zeros(n))


@pytest.mark.parametrize("value", [np.nan, inf, -inf])
@pytest.mark.parametrize("form", ["arrays", "lists", "sparse"])
@pytest.mark.parametrize("name", [*ALL_ARGUMENTS, "constant"])
def test_a_value_that_is_not_finite_is_named(name, form, value):
    parts = {key: np.array(part) for key, part in (ALL_ARGUMENTS | {"constant": 1.0}).items()}
    parts[name].flat[-1] = value
    if form == "lists":
        parts = {key: part.tolist() for key, part in parts.items()}
    elif form == "sparse":
        parts |= {key: sparse.coo_array(parts[key]) for key in "GAC"}
    if (name, value) in (("b", -inf), ("lb", -inf), ("ub", inf)):
        assert qpkit.solve(qpkit.QP(**parts)).x == pytest.approx([1, 2])
    else:
        with pytest.raises(ValueError, match=rf"^{name}\b"):
            qpkit.QP(**parts)


def to_read_only(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


def to_non_canonical(values):
    """Each entry in two halves, and each row's indices out of order."""
    rows = np.array(values)
    data = np.tile(rows[:, ::-1] / 2, 2).ravel()
    return sparse.csr_matrix((data, np.tile([1, 0], 4), [0, 4, 8]), shape=(2, 2))


def to_int64_indices(values):
    matrix = sparse.csc_array(values)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


FORMS = {
    "lists": (list, list),
    **{
        str(kind): (lambda a, kind=kind: np.array(a, kind),) * 2
        for kind in ("i1", "i8", "f2", "f4", ">f8", "O")
    },
    "read-only": (to_read_only, to_read_only),
    "Fortran": (np.asfortranarray, np.array),
    "strided": (lambda a: np.repeat(a, 2, axis=-1)[..., ::2],) * 2,
    "columns": (np.array, lambda a: np.array(a)[:, None]),
    "matrix": (lambda a: sparse.csr_matrix(a).todense(),) * 2,
    "pandas": (pd.DataFrame, pd.Series),
    **{
        name: (lambda a, name=name: sparse.coo_array(a).asformat(name), np.array)
        for name in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
    },
    "unsorted and duplicate": (to_non_canonical, np.array),
    "64-bit indices": (to_int64_indices, np.array),
}


@pytest.mark.parametrize("form", FORMS)
def test_array_forms(form):
    as_matrix, as_vector = FORMS[form]
    parts = {key: (as_matrix if key in "GA" else as_vector)(part) for key, part in TWO_ROWS.items()}

    def take_snapshot():
        return [repr(part.__dict__) if sparse.issparse(part) else repr(part) for part in parts.values()]

    before = take_snapshot()
    solution = qpkit.solve(qpkit.QP(**parts))
    assert solution.status == "optimal" and take_snapshot() == before
    np.testing.assert_allclose([*solution.x, *solution.lam], [1, 2, 1, 0], atol=1e-8)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("index", [-1, 2, 2**32 + 1])
@pytest.mark.parametrize("name", ["G", "A"])
def test_an_index_out_of_range_is_refused(name, index, format):
    matrix = sparse.coo_array(TWO_ROWS[name]).asformat(format)
    indices = (matrix.col if format == "coo" else matrix.indices).astype(np.int64)
    indices[-1] = index
    if format == "coo":
        matrix.coords = matrix.row.astype(np.int64), indices
    else:
        matrix.indices = indices
    with pytest.raises(ValueError, match=f"{name} is a corrupt sparse matrix"):
        qpkit.QP(**TWO_ROWS | {name: matrix})
