import bz2
import gzip
import lzma
import pickle
import re

import numpy as np
import pytest

import qpkit
from tests.support.mutations import TEXT_ENCODERS, fuzz_reader
from tests.support.qps_samples import ALL_SECTIONS, FIXED_FORMAT, FREE_FORMAT, assert_problems_equal

INF = np.inf


@pytest.fixture
def read_qps_text(tmp_path):
    def read_qps_text(text):
        (tmp_path / "p.qps").write_bytes(text if isinstance(text, bytes) else text.encode())
        return qpkit.read_qps(tmp_path / "p.qps")

    return read_qps_text


@pytest.fixture
def expected_qp():
    A, b = [[1, 2], [3, -1]], [5, -4]
    return qpkit.QP([[2, 1], [1, 3]], [-3, -5], A, b, lb=[-INF, 0], ub=[INF, 10], constant=7)


def replace_text(old, new, text=FREE_FORMAT):
    assert old in text
    return text.replace(old, new)


def test_free_format(read_qps_text, expected_qp):
    assert_problems_equal(read_qps_text(FREE_FORMAT), expected_qp)
    assert read_qps_text(FREE_FORMAT).names == ("plain", ("x", "y"), ("demand", "slope"), ())


def test_fixed_format_with_spaces_in_names(read_qps_text, expected_qp):
    assert_problems_equal(read_qps_text(FIXED_FORMAT), expected_qp)
    assert read_qps_text(FIXED_FORMAT).names[1:3] == (("x 1", "y"), ("demand 1", "slope"))


def test_objsense_max_and_objname(read_qps_text):
    A, b = [[1, 0, 0], [-1, 0, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]], [1, -3, -2, 3, -4]
    G = [[2, -1, 0], [-1, 2, 0], [0, 0, 0]]
    bounds = {"lb": [-INF, -1, 0], "ub": [INF, INF, 7]}
    qp = read_qps_text(ALL_SECTIONS)
    assert_problems_equal(qp, qpkit.QP(G, [-1, -2, 0], A, b, [[1, 0, 1]], [5], constant=-4, **bounds))
    assert qp.names.inequalities == ("g[lower]", "g[upper]", "l", "wide[lower]", "wide[upper]")


EQUIVALENT_FILES = {
    "lower case": FREE_FORMAT.lower(),
    "no indentation": re.sub("(?m)^ ", "", FREE_FORMAT),
    "all indented": re.sub("(?m)^", "  ", FREE_FORMAT),
    "comments": replace_text("\n", "\n* ROWS\n   * y cost 1\n"),
    "dollar comment": replace_text("y slope 1", "y slope 1 $ empty column"),
    "no name": replace_text("NAME plain\n", ""),
    "no set names": replace_text(" bnd", "", replace_text(" rhs", "")),
    "long names": replace_text("demand", "demand[north,2031]" * 20),
    "fortran exponent": replace_text("demand 5", "demand 0.5D+01"),
    "sense on one line": replace_text("ROWS", "OBJSENSE minimize\nROWS"),
    "second N row": replace_text(
        " G demand", " N other\n G demand", replace_text("y slope 1", "y slope 1 other 4")
    ),
    "range on an N row": replace_text("BOUNDS", "RANGES\n rng cost 3\nBOUNDS"),
    "non-contiguous column": replace_text("RHS\n", " x slope -3\nRHS\n", replace_text(" x slope -3\n", "")),
    "lower triangle": replace_text("x y 1", "y x 1"),
    "qsection": replace_text("QUADOBJ", "QSECTION cost"),
    "qmatrix": replace_text("QUADOBJ", "QMATRIX\n y x 1"),
    "empty integer block": replace_text("COLUMNS", "COLUMNS\n m 'MARKER' 'INTORG'\n m 'MARKER' 'INTEND'"),
    "text after ENDATA": FREE_FORMAT + "written on Monday\n\x1a",
    "gzip": gzip.compress(FREE_FORMAT.encode()),
    "bzip2": bz2.compress(FREE_FORMAT.encode()),
    "xz": lzma.compress(FREE_FORMAT.encode()),
    "latin-1": replace_text("slope", "côte").encode("latin-1"),
    **{name: encode(FREE_FORMAT) for name, encode in TEXT_ENCODERS.items()},
    **{f"fixed, {name}": encode(FIXED_FORMAT) for name, encode in TEXT_ENCODERS.items() if name != "tabs"},
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_problem(read_qps_text, expected_qp, name):
    assert_problems_equal(read_qps_text(EQUIVALENT_FILES[name]), expected_qp)


@pytest.mark.parametrize("text", [FREE_FORMAT, FIXED_FORMAT], ids=["free", "fixed"])
def test_non_ascii_names_are_preserved(read_qps_text, text):
    assert read_qps_text(replace_text("slope", "côtés", text)).names.inequalities[1] == "côtés"


@pytest.mark.parametrize(
    ("row_type", "range_value", "lower", "upper"),
    [("G", 2, 5, 7), ("G", -2, 5, 7), ("L", 2, 3, 5), ("L", -2, 3, 5), ("E", 2, 5, 7), ("E", -2, 3, 5)],
)
def test_ranges(read_qps_text, row_type, range_value, lower, upper):
    qp = read_qps_text(f"ROWS\n {row_type} r\nCOLUMNS\n x r 4\nRHS\n r 5\nRANGES\n r {range_value}\nENDATA")
    assert (qp.A.toarray().tolist(), qp.b.tolist(), len(qp.d)) == ([[4], [-4]], [lower, -upper], 0)


@pytest.mark.parametrize("row_type", "GLE")
def test_zero_range_is_an_equality(read_qps_text, row_type):
    qp = read_qps_text(f"ROWS\n {row_type} r\nCOLUMNS\n x r 4\nRHS\n r 5\nRANGES\n r 0\nENDATA")
    assert (qp.C.toarray().tolist(), qp.d.tolist(), len(qp.b)) == ([[4]], [5], 0)


@pytest.mark.parametrize(
    ("records", "lower", "upper"),
    [
        ("", 0, INF),
        ("LO b x -2", -2, INF),
        ("UP b x 3", 0, 3),
        ("UP b x 0", 0, 0),
        ("UP b x -3;LO b x -5", -5, -3),
        ("LO b x 0;UP b x -3", 0, -3),
        ("FX b x 4", 4, 4),
        ("FR b x", -INF, INF),
        ("FR b x 0", -INF, INF),
        ("UP b x -3;MI b x", -INF, -3),
        ("MI b x", -INF, INF),
        ("UP b x 2;MI b x", -INF, 2),
        ("PL b x", 0, INF),
        ("LO b x -1e30;UP b x 1e20", -INF, INF),
        ("LO b x -Infinity;UP b x 1e19", -INF, 1e19),
    ],
)
@pytest.mark.filterwarnings("error")
def test_bounds(read_qps_text, records, lower, upper):
    qp = read_qps_text(f"ROWS\n N c\nCOLUMNS\n x c 1\nBOUNDS\n{records}\nENDATA".replace(";", "\n"))
    assert (qp.lb[0], qp.ub[0]) == (lower, upper)


@pytest.mark.parametrize(
    ("records", "message", "lower", "upper"),
    [
        ("UP b x -3", "line 6: column 'x' has a negative UP", [-INF], [-3]),
        ("FR b x;UP b x 2", "line 7: column 'x' has a bound that replaces", [-INF], [2]),
        ("FR b x;LO b x 2", "line 7: column 'x' has a bound that replaces", [2], [INF]),
        ("UP b z 2;UP b w 3", r"line 6: column 'z' \(and 1 more\) is not in COLUMNS", [0] * 3, [INF, 2, 3]),
        ("QUADOBJ;X X 1", "line 7: column 'X' is not in COLUMNS", [0, 0], [INF, INF]),
    ],
)
def test_ambiguous_record_warns_once_with_its_line(read_qps_text, records, message, lower, upper):
    with pytest.warns(UserWarning, match=message) as caught:
        qp = read_qps_text(f"ROWS\n N c\nCOLUMNS\n x c 1\nBOUNDS\n{records}\nENDATA".replace(";", "\n"))
    assert (qp.lb.tolist(), qp.ub.tolist(), len(caught), caught[0].filename) == (lower, upper, 1, __file__)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_file_written_by_highs(tmp_path, seed):
    highspy = pytest.importorskip("highspy")
    rng = np.random.default_rng(seed)
    n, m = 6, seed % 4
    sign = -1 if seed % 3 == 1 else 1
    is_linear = rng.random(n) < 0.5 * (seed > 0)  # HiGHS omits the other columns from COLUMNS
    g, A = rng.integers(1, 9, n) * is_linear, rng.integers(1, 9, (m, n)) * is_linear
    G = 9 * np.eye(n) + 1
    lb, ub = rng.choice([-INF, -3, 0], n), rng.choice([INF, 2], n)
    highs = highspy.Highs()
    highs.silent()
    highs.addVars(n, lb, ub)
    highs.changeColsCost(n, np.arange(n), sign * g)
    highs.changeObjectiveOffset(sign * 2.5)
    highs.changeObjectiveSense(highspy.ObjSense(sign))
    for row, (lower, upper) in zip(A, [(-1, 2), (-INF, 1), (0, 0)]):
        highs.addRow(lower, upper, n, np.arange(n), row)
    columns, rows = np.triu_indices(n)
    highs.passHessian(n, len(rows), 1, columns.searchsorted(np.arange(n)), rows, sign * G[rows, columns])
    highs.writeModel(str(tmp_path / "p.mps"))
    highs.run()
    solution = qpkit.solve(qp := qpkit.read_qps(tmp_path / "p.mps"))
    order = np.argsort(qp.names.variables)
    np.testing.assert_allclose(solution.x[order], highs.getSolution().col_value, atol=1e-5)
    assert solution.objective == pytest.approx(sign * highs.getObjectiveValue())


MALFORMED_FILES = [
    (replace_text("ENDATA\n", ""), 20, "without ENDATA"),
    (FREE_FORMAT + "QMATRIX\n x x 1\nENDATA", 22, "QMATRIX comes after ENDATA"),
    ("minimize x\n", 1, "expected a section"),
    ("ROWS\n N c\nENDATA", 3, "no variables"),
    (replace_text("BOUNDS", "BONDS"), 14, "'BONDS' is neither"),
    (replace_text("BOUNDS", "RHS"), 14, "second RHS section"),
    (replace_text("BOUNDS\n", ""), 14, "row 'bnd' is not in ROWS"),
    (replace_text("ROWS", "OBJSENSE\n UP\nROWS"), 3, "MIN or MAX"),
    (replace_text("ROWS", "OBJNAME gain\nROWS"), 7, "no N row 'gain'"),
    (replace_text("G demand", "X demand"), 4, "row type 'X'"),
    (replace_text("L slope", "L demand"), 5, "'demand' is defined twice"),
    (replace_text("x slope -3", "x Slope -3"), 8, "'Slope' is not in ROWS; 'slope' is"),
    (replace_text("x slope -3", "x slope"), 8, "a COLUMNS record needs"),
    (replace_text("x slope -3", "x slope -3,5"), 8, "expected a number, found '-3,5'"),
    (replace_text("x slope -3", "x slope nan"), 8, "not a finite number"),
    (replace_text("x slope -3", "x demand 1"), 8, "'x' and 'demand' is given twice"),
    (replace_text("rhs cost -7", "rhs slope 1"), 13, "second value for row 'slope'"),
    (replace_text("rhs cost", "other cost"), 13, "second RHS set"),
    (replace_text("demand 5", "demand 1e30"), 12, "G row 'demand' cannot have inf"),
    (replace_text("cost -7", "cost nan"), 13, "nan"),
    (replace_text("UP bnd y 10", "UP bnd y"), 16, "expected a number"),
    (replace_text("UP bnd y 10", "LO bnd y 1e30"), 16, "inf as its lower bound"),
    (replace_text("UP bnd y", "UB bnd y"), 16, "bound type 'UB'"),
    (replace_text("FR bnd x", "UP bnd y 9"), 16, "already has the upper bound 9"),
    (replace_text("y y 3", "y x 1"), 20, "only QMATRIX lists both"),
    (replace_text("QUADOBJ", "QMATRIX"), 19, "differs from its transposed entry"),
    (replace_text("ENDATA", "QMATRIX\nENDATA"), 21, "second section for the quadratic"),
    (replace_text(" y cost", " m 'MARKER' 'INTORG'\n y cost"), 10, "variable 'y' is integer"),
    (replace_text("UP bnd y", "UI bnd y"), 16, "variable 'y' is integer"),
    (replace_text("FR bnd x", "BV bnd x"), 15, "variable 'x' is binary"),
    (replace_text("UP bnd y", "SC bnd y"), 16, "variable 'y' is semi-continuous"),
    (replace_text("QUADOBJ", "QCMATRIX slope"), 17, "row 'slope' is quadratic"),
    (replace_text("QUADOBJ", "QSECTION slope"), 17, "row 'slope' is quadratic"),
    (replace_text("QUADOBJ", "SOS"), 17, "special ordered sets"),
    (replace_text("QUADOBJ", "CSECTION k 0 QUAD"), 17, "cone constraints"),
    (replace_text("    10.", "    10.5", FIXED_FORMAT), 17, "not in fixed format"),
    (replace_text("y         slope", "y         slop ", FIXED_FORMAT), 11, "'slop' is not in ROWS"),
    (" \n", None, "empty"),
    (FREE_FORMAT.encode("utf-16"), None, "UTF-16"),
    (gzip.compress(FREE_FORMAT.encode())[:-9], None, "gzip data is corrupt"),
    (bz2.compress(FREE_FORMAT.encode())[:-9], None, "bzip2 data is corrupt"),
    (lzma.compress(FREE_FORMAT.encode())[:-9], None, "xz data is corrupt"),
]


@pytest.mark.parametrize(
    ("text", "line", "cause"), MALFORMED_FILES, ids=[case[2] for case in MALFORMED_FILES]
)
def test_format_error_has_line_and_cause(read_qps_text, text, line, cause):
    with pytest.raises(qpkit.FormatError, match=cause) as raised:
        read_qps_text(text)
    assert raised.value.line == line
    assert f"p.qps{f', line {line}' if line else ''}: " in str(pickle.loads(pickle.dumps(raised.value)))


def test_maximising_a_convex_objective_raises(read_qps_text):
    with pytest.raises(qpkit.NotConvexError):
        read_qps_text(replace_text("ROWS", "OBJSENSE MAX\nROWS"))


@pytest.mark.filterwarnings("ignore:.*, line .* column")
def test_mutated_files_parse_or_raise_format_error(tmp_path):
    samples = [text.encode() for text in (FREE_FORMAT, FIXED_FORMAT, ALL_SECTIONS)]
    errors = qpkit.FormatError, qpkit.NotConvexError
    outcomes = fuzz_reader(qpkit.read_qps, samples, errors, tmp_path / "p.qps", rounds=1500)
    assert outcomes["read"] > 50 and outcomes["FormatError"] > 500
