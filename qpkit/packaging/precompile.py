"""Runs warmup steps on all cores, and collects their compiled code.

    python -m qpkit.packaging.precompile OUTPUT_DIRECTORY MODULE:FUNCTION...

Each FUNCTION returns warmup steps by name. The entries go to a subdirectory named after the target.
"""

import functools
import multiprocessing
import os
import pkgutil
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from qpkit.cli.runner import run_warmup_steps
from qpkit.jit.cache import ContentAddressedCache
from qpkit.jit.target import TARGET


def _run_step(entry_directory: Path, provider: str, name: str) -> None:
    ContentAddressedCache.export_directory = entry_directory
    run_warmup_steps({name: pkgutil.resolve_name(provider)()[name]})


def precompile_steps(output_directory: Path, providers: Sequence[str]) -> None:
    """Write the entries that the steps of `providers` use, compiling those that no cache holds."""
    entry_directory = output_directory / TARGET.name
    entry_directory.mkdir(parents=True)
    steps = [(provider, name) for provider in providers for name in pkgutil.resolve_name(provider)()]
    # One more worker than cores, because a worker is idle while another compiles an entry that it needs.
    worker_count = min((os.process_cpu_count() or 1) + 1, len(steps))
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
        run_step = functools.partial(_run_step, entry_directory)
        try:
            for future in as_completed([pool.submit(run_step, *step) for step in steps]):
                future.result()
        except BaseException:
            pool.terminate_workers()  # they may be waiting for an entry that will never be written
            raise
    for claim in entry_directory.glob("*.claim"):
        claim.unlink()


if __name__ == "__main__":
    precompile_steps(Path(sys.argv[1]), sys.argv[2:])
