"""Execution of a command: one-line errors and warnings, and the exit codes that all commands share."""

import argparse
import atexit
import contextlib
import errno
import gc
import io
import os
import pkgutil
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

_EXIT_ERROR = 1
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 130  # 128 + SIGINT, as in a shell
_EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE
# More objects than the imports of a solve create, so that the garbage collector does not scan them meanwhile.
_GC_THRESHOLD = 500_000


class CommandParser(argparse.ArgumentParser):
    """An argument parser that reports errors on one line and preserves the layout of descriptions."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(_EXIT_USAGE, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _discard_stdout() -> None:
    """Redirect standard output to the null device after a failed write, so the flush at exit succeeds."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def prepare_process() -> None:
    """Skip the garbage collections during imports and at exit, which are much of a short command's time."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)


def run_command(parser: CommandParser, arguments: Sequence[str]) -> int:
    """Parse `arguments`, call the subcommand's handler with the options, and return the exit code.

    Each subparser sets the default `handler` to "module:function". The module is imported after parsing,
    so that --help and usage errors do not load NumPy.
    """

    def print_message(severity: str, message: object) -> None:
        print(f"{parser.prog}: {severity}:", *str(message).split(), file=sys.stderr)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a character
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message("warning", message)
            options = parser.parse_args(arguments)
            exit_code = pkgutil.resolve_name(options.handler)(options)
        sys.stdout.flush()
        return int(exit_code)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt:
        print_message("error", "interrupted")
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_stdout()
        return _EXIT_BROKEN_PIPE
    except OSError as error:
        if error.errno == errno.ENOSPC and not error.filename:  # `open_output` names every other output
            error.filename = "standard output"
            _discard_stdout()
        print_message("error", f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        print_message("error", f"out of memory. {error}")
    except (ValueError, ImportError) as error:
        print_message("error", error)
    return _EXIT_ERROR


def run_warmup_steps(steps: Mapping[str, Callable[[], object]]) -> int:
    """Run each step to trigger its compilation, print its duration, and return the exit code."""
    for name, run_step in steps.items():
        start_time = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):  # the results are discarded
            run_step()
        print(f"{name}: ready after {time.perf_counter() - start_time:.1f} s", flush=True)
    return 0


def check_output_path(output_path: str, *input_paths: str) -> None:
    """Raise ValueError if `output_path` is the same file as one of `input_paths`."""
    for input_path in input_paths:
        with contextlib.suppress(FileNotFoundError):
            if os.path.isfile(input_path) and os.path.samefile(output_path, input_path):
                raise ValueError(f"{output_path} is also an input, and would be overwritten")
