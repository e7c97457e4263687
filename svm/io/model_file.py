"""The parser and the formatter of LIBSVM model files."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from qpkit.io import FormatError, quote_text, read_text
from qpkit.io.files import PathLike
from qpkit.linalg.types import Floats
from svm.io.data_file import INT32_LIMIT, parse_rows
from svm.io.model import CLASSIFIER_TYPES, KERNEL_TYPES, SVM_TYPES, LibsvmModel

DENSITY_MARK_COUNT = 10
"""The length of `prob_density_marks`, which the format fixes."""

_ARRAY_KEYS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")
_HEADER_KEYS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", *_ARRAY_KEYS}
_INTEGER_MINIMA = {"degree": 0, "nr_class": 2, "total_sv": 0, "nr_sv": 0, "label": -INT32_LIMIT}


def format_model(model: LibsvmModel, zero_based: bool) -> Iterator[str]:
    """Yield the lines of the model file. Every number round-trips exactly."""
    first_index = 0 if zero_based or model.kernel_type == "precomputed" else 1
    yield f"svm_type {model.svm_type}\nkernel_type {model.kernel_type}\n"
    yield from (f"{name} {np.array(value).item()}\n" for name, value in model.kernel_parameters.items())
    yield f"nr_class {len(model.coefficients) + 1}\ntotal_sv {model.vectors.shape[0]}\n"
    for key in _ARRAY_KEYS:
        if values := getattr(model, key).tolist():
            yield f"{key} {' '.join(map(repr, values))}\n"
    yield "SV\n"
    vectors = model.vectors
    for coefficients, start, stop in zip(model.coefficients.T.tolist(), vectors.indptr, vectors.indptr[1:]):
        entries = zip(vectors.indices[start:stop].tolist(), vectors.data[start:stop].tolist())
        tokens = [f"{j + first_index}:{value!r}".removesuffix(".0") for j, value in entries]
        yield " ".join([*map(repr, coefficients), *tokens]) + " \n"


class _HeaderLine(NamedTuple):
    line_number: int
    tokens: list[str]


class _Header:
    """The lines before "SV", each a key followed by its values. `end_line` is the line number of "SV"."""

    def __init__(self, path: PathLike, lines: list[str]) -> None:
        self.path = path
        self.entries: dict[str, _HeaderLine] = {}
        for line_number, line in enumerate(lines, 1):
            key, *tokens = line.split() or [""]
            if key == "SV" and not tokens:
                self.end_line = line_number
                return
            if key in self.entries:
                raise FormatError(path, line_number, f"{key} is given twice")
            if key in _HEADER_KEYS:
                self.entries[key] = _HeaderLine(line_number, tokens)
            elif key:
                cause = f"expected a header line of a LIBSVM model, found {quote_text(line.strip())}"
                raise FormatError(path, line_number, cause)
        raise FormatError(path, len(lines), "the file ends before the line SV, so it may be truncated")

    def build_error(self, key: str, cause: str) -> FormatError:
        return FormatError(self.path, self.entries[key].line_number, f"{key} {cause}")

    def _get_tokens(self, key: str, count: int) -> list[str]:
        if key not in self.entries:
            raise FormatError(self.path, self.end_line, f"the header has no line {key}")
        if len(tokens := self.entries[key].tokens) != count:
            raise self.build_error(key, f"requires {count} value{'s' * (count != 1)}, not {len(tokens)}")
        return tokens

    def parse_choice(self, key: str, choices: Collection[str]) -> str:
        if (token := self._get_tokens(key, 1)[0]) not in choices:
            raise self.build_error(key, f"must be one of {', '.join(choices)}, not {quote_text(token)}")
        return token

    def parse_array(self, key: str, count: int) -> NDArray[Any]:
        """Return the `count` values of `key`: integers for a key of `_INTEGER_MINIMA`, otherwise floats."""
        tokens = self._get_tokens(key, count)
        values = np.array(parse_floats(self.path, self.entries[key].line_number, tokens))
        if key not in _INTEGER_MINIMA:
            return values
        minimum = _INTEGER_MINIMA[key]
        if not ((values == np.round(values)) & (values >= minimum) & (values < INT32_LIMIT)).all():
            raise self.build_error(key, f"requires 32-bit integers of at least {minimum}")
        return values.astype(np.int64)

    def parse_scalar(self, key: str) -> Any:
        return self.parse_array(key, 1).item()


def parse_model_file(path: PathLike, zero_based: bool) -> LibsvmModel:
    """Return the model in a file. Raise FormatError, with the line and the cause, if it is malformed."""
    text = read_text(path)
    lines = text.rstrip().split("\n")
    header = _Header(path, lines)
    if not text.rstrip(" \t").endswith("\n"):  # the only evidence, since a partial support vector is valid
        cause = "the last line has no line ending, so the file may be truncated; if it is complete, add one"
        raise FormatError(path, len(lines), cause)
    svm_type = header.parse_choice("svm_type", SVM_TYPES)
    kernel_type = header.parse_choice("kernel_type", KERNEL_TYPES)
    parameters = {name: header.parse_scalar(name) for name in KERNEL_TYPES[kernel_type]().get_params()}
    if parameters.get("gamma", 0) < 0:
        raise header.build_error("gamma", "must not be negative")
    class_count = header.parse_scalar("nr_class")
    vector_count = header.parse_scalar("total_sv")
    arrays = _parse_header_arrays(header, svm_type, class_count, vector_count)
    is_precomputed = kernel_type == "precomputed"
    coefficients, vectors, line_numbers = _parse_support_vectors(
        header, lines, class_count - 1, zero_based or is_precomputed
    )
    if len(line_numbers) != vector_count:
        cause = f"is {vector_count}, but {len(line_numbers)} support vectors follow"
        raise header.build_error("total_sv", cause)
    if is_precomputed:
        vectors = vectors[:, :1]
        serials = vectors.toarray()[:, 0]
        if (is_invalid := (serials < 1) | (serials >= INT32_LIMIT) | (serials != np.round(serials))).any():
            cause = "with a precomputed kernel, a support vector must be 0:<training row number>"
            raise FormatError(path, line_numbers[is_invalid.argmax()], cause)
    return LibsvmModel(
        svm_type, kernel_type, parameters, coefficients=coefficients, vectors=vectors, **arrays
    )


def _parse_header_arrays(
    header: _Header, svm_type: str, class_count: int, vector_count: int
) -> dict[str, NDArray[Any]]:
    """Return the header's arrays, after checking them against `svm_type` and each other."""
    pair_count = class_count * (class_count - 1) // 2
    sizes = {"rho": pair_count}
    if svm_type in CLASSIFIER_TYPES:
        sizes |= {"label": class_count, "nr_sv": class_count}
        optional_sizes = {"probA": pair_count, "probB": pair_count}
    elif class_count != 2:
        raise header.build_error("nr_class", f"must be 2 for {svm_type}")
    elif svm_type == "one_class":
        optional_sizes = {"prob_density_marks": DENSITY_MARK_COUNT}
    else:
        optional_sizes = {"probA": 1}
    if optional_sizes.keys() & header.entries.keys():
        sizes |= optional_sizes
    for key in _ARRAY_KEYS:
        if key in header.entries and key not in sizes:
            raise header.build_error(key, f"is not allowed in a model of type {svm_type}")
    arrays = {key: header.parse_array(key, size) for key, size in sizes.items()}
    if "label" in arrays and len(set(arrays["label"].tolist())) < class_count:
        raise header.build_error("label", "lists a class twice")
    if "nr_sv" in arrays and arrays["nr_sv"].sum() != vector_count:
        raise header.build_error("nr_sv", f"sums to {arrays['nr_sv'].sum()}, but total_sv is {vector_count}")
    return arrays


def _parse_support_vectors(
    header: _Header, lines: list[str], coefficient_count: int, zero_based: bool
) -> tuple[Floats, csr_array, list[int]]:
    """Return the coefficients with one column per vector, the vectors, and their line numbers."""
    coefficients = []
    line_numbers = []
    data_lines = []  # the same lines in the format of a data file, with a dummy label
    for line_number, line in enumerate(lines[header.end_line :], header.end_line + 1):
        if tokens := line.split(None, coefficient_count):
            if len(tokens) < coefficient_count:
                cause = f"a support vector must start with {coefficient_count} coefficients"
                raise FormatError(header.path, line_number, cause)
            coefficients.append(parse_floats(header.path, line_number, tokens[:coefficient_count]))
            line_numbers.append(line_number)
        data_lines.append(" ".join(["0", *tokens[coefficient_count:]]) if tokens else "")
    vectors, _ = parse_rows(header.path, "\n".join(data_lines), header.end_line + 1, zero_based)
    return np.array(coefficients).reshape(-1, coefficient_count).T.copy(), vectors, line_numbers


def parse_floats(path: PathLike, line_number: int, tokens: list[str]) -> list[float]:
    """Return the numbers in `tokens`. Raise FormatError unless all are finite."""
    values = []
    for token in tokens:
        try:
            value = float(token)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise FormatError(path, line_number, f"expected a finite number, found {quote_text(token)}")
        values.append(value)
    return values
