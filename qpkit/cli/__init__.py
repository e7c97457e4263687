"""The `qpkit` command, and the command runner that the `svm` command shares."""

from qpkit.cli.arguments import main
from qpkit.cli.runner import CommandParser, check_output_path, run_command, run_warmup_steps

__all__ = ["CommandParser", "check_output_path", "main", "run_command", "run_warmup_steps"]
