import pytest

from qpkit.runtime import memory
from tests.support.scripts import linux_only

GB = 10**9
CASES = {
    "v2 root": ("0::/", {"memory.max": 4 * GB}, 3),
    "v2 nested": ("0::/a/b", {"a/b/memory.max": 4 * GB, "a/memory.max": "max"}, 3),
    "v2 parent shared with other processes": (
        "0::/a/b",
        {"a/b/memory.max": 9 * GB, "a/memory.max": 8 * GB, "a/memory.stat": f"anon {6 * GB}\nanon_thp {GB}"},
        2,
    ),
    "v1": ("5:cpu,cpuacct:/\n4:memory:/job:1\n0::/", {"memory/job:1/memory.limit_in_bytes": 5 * GB}, 4),
    "v1 mounted at the container's group": (
        "4:memory:/docker/abc",
        {"memory/memory.limit_in_bytes": 5 * GB, "memory/memory.stat": f"rss 1\ntotal_rss {2 * GB}"},
        3,
    ),
    "v1 unlimited": ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 64),
    "no cgroups": ("", {}, 64),
}


@linux_only
@pytest.mark.parametrize("name", CASES)
def test_available_memory_respects_cgroup_limits(tmp_path, monkeypatch, name):
    membership, files, expected_gigabytes = CASES[name]
    for path, contents in (files | {"membership": membership}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{contents}\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(
        memory, "_read_proc_bytes", lambda _, field: 64 * GB if field == "MemAvailable" else GB
    )
    assert memory.get_available_bytes() == expected_gigabytes * GB
    assert "GB are available" in memory.check_memory(expected_gigabytes * GB / 8 + 1)
