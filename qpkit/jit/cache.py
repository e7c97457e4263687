"""The content-addressed cache of compiled code.

Numba's own cache misses an edit to a callee in another file, and two processes that compile concurrently can
swap its numbered entries. Here each entry is one file, named by a digest of everything that determines the
machine code. There is no index, and checkouts at different paths can share a directory.
"""

import functools
import pickle
import platform
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any, ClassVar

import llvmlite
import numba
from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.np.numpy_support import numpy_version

from qpkit.jit import storage
from qpkit.jit.digest import ReferenceGraph, hash_description
from qpkit.jit.target import TARGET

_CODE_GENERATION_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
_POLL_SECONDS = 0.05


def _describe_toolchain() -> object:
    python = sys.version_info[:2], sysconfig.get_config_var("SOABI"), platform.machine()
    versions = numba.__version__, llvmlite.__version__, numpy_version
    settings = [getattr(numba.config, name) for name in _CODE_GENERATION_SETTINGS]
    return python, versions, settings, TARGET.cpu_name, TARGET.features


@functools.cache
def _print_compilation_notice() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("qpkit: compiling for this machine; later runs reuse the result.", file=sys.stderr, flush=True)


def _claim_or_await_entry(path: Path) -> bytes | None:
    """Return None to the first process that asks, which must write `path`. The others wait for it."""
    try:
        path.with_suffix(".claim").touch(exist_ok=False)
    except FileExistsError:
        while (payload := storage.read_entry(path)) is None:
            time.sleep(_POLL_SECONDS)
        return payload
    return None


class ContentAddressedCache(NullCache):
    """The cache of one dispatcher. Numba calls its methods under the compiler lock."""

    export_directory: ClassVar[Path | None] = None
    """Receives every entry that is used. Of the processes that share it, only one compiles each entry."""

    _graph = ReferenceGraph()
    _is_graph_current = True

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    @property
    def _source_directory(self) -> Path:
        return Path(self._dispatcher.py_func.__code__.co_filename).parent

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        name = self._compute_name(signature, self._graph)
        payload = storage.find_entry(name, self._source_directory)
        if self.export_directory and payload is None:
            payload = _claim_or_await_entry(self.export_directory / name)
        elif self.export_directory and payload and not (self.export_directory / name).exists():
            storage.write_entry(self.export_directory / name, payload)
        if payload is None:
            _print_compilation_notice()
            return None
        rtsys.initialize(target_context)  # `refresh` would also import all of Numba's implementations
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        name = self._compute_name(signature, self._graph)
        # After a program rebinds a global, subroutines in memory may hold either value: store nothing more.
        if name != self._compute_name(signature, ReferenceGraph()):
            ContentAddressedCache._is_graph_current = False
        if self._is_graph_current and not result.library.has_dynamic_globals:
            payload = serialize.dumps(result._replace(type_annotation="")._reduce())
            storage.store_entry(name, self._source_directory, payload)
            if self.export_directory:
                storage.write_entry(self.export_directory / name, payload)
        elif self.export_directory:
            raise RuntimeError(f"{name} cannot be cached: it holds an address, or a global has changed")

    def _compute_name(self, signature: Any, graph: ReferenceGraph) -> str:
        digest = graph.compute_digest(self._dispatcher, sigutils.normalize_signature(signature))
        key = hash_description((digest, _describe_toolchain()))[: storage.KEY_LENGTH]
        return f"{self._dispatcher.py_func.__name__.strip('<>')}-{key}.nbc"
