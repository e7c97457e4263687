"""The memory that this process can still allocate."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# Smaller allocations are assumed to fit, which saves small problems the cost of reading /proc.
_MIN_CHECKED_BYTES = 32 << 20

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _read_proc_bytes(path: str, field: str) -> int:
    """Return the value of `field` in bytes, from a /proc file that lists it in kB."""
    line = next(line for line in Path(path).read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) << 10


def _read_optional_text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:  # the controller is disabled, or the group is outside this container's mount
        return ""


def _read_cgroup_limits() -> Iterator[tuple[int, int]]:
    """Yield the limit and the anonymous memory in bytes of this process's cgroup and of its ancestors."""
    for line in _read_optional_text(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, group_name = line.split(":", 2)
        if not controllers:  # version 2
            limit_file, usage_field = "memory.max", "anon "
        elif "memory" in controllers.split(","):
            limit_file, usage_field = "memory.limit_in_bytes", "total_rss "
        else:
            continue
        group = PurePosixPath(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = _CGROUP_ROOT / controllers / ancestor
            if (limit := _read_optional_text(directory / limit_file)).isdigit():
                statistics = _read_optional_text(directory / "memory.stat").splitlines()
                yield (
                    int(limit),
                    sum(int(row.split()[1]) for row in statistics if row.startswith(usage_field)),
                )


def get_available_bytes() -> float:
    """Return the bytes available under physical memory, the cgroup limits and the address-space limit."""
    if sys.platform == "win32":
        return float("inf")
    if sys.platform != "linux":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    import resource

    remaining_bytes = [_read_proc_bytes("/proc/meminfo", "MemAvailable")]
    address_space_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space_limit != resource.RLIM_INFINITY:
        remaining_bytes.append(address_space_limit - _read_proc_bytes("/proc/self/status", "VmSize"))
    resident_bytes = _read_proc_bytes("/proc/self/status", "VmRSS")
    remaining_bytes += [limit - max(used, resident_bytes) for limit, used in _read_cgroup_limits()]
    return max(min(remaining_bytes), 0)


def check_memory(float_count: float) -> str | None:
    """Return an error message if `float_count` float64 values do not fit in memory, and otherwise None."""
    required_bytes = 8 * float_count
    if required_bytes < _MIN_CHECKED_BYTES or required_bytes < (available_bytes := get_available_bytes()):
        return None
    return (
        f"it needs {required_bytes / 1e9:.3g} GB of memory and {available_bytes / 1e9:.3g} GB are available"
    )
