"""The `svm` command."""

from svm.cli.arguments import main

__all__ = ["main"]
