"""Readers and writers of LIBSVM data files and model files."""

from qpkit.io import FormatError
from svm.io.conversion import read_model, write_model
from svm.io.data_file import read_data

__all__ = ["FormatError", "read_data", "read_model", "write_model"]
