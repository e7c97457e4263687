"""Readers and writers for QPS and MPS files, and for the .mat files of the Maros-Meszaros set."""

from qpkit.io.files import FormatError, open_output, quote_text, read_text
from qpkit.io.mat import read_mat
from qpkit.io.qps_reader import read_qps
from qpkit.io.qps_writer import write_qps

__all__ = ["FormatError", "open_output", "quote_text", "read_mat", "read_qps", "read_text", "write_qps"]
