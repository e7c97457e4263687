"""The choice of an instruction-set level, and code that moves between processors."""

import pytest

from qpkit.jit.target import list_supported_levels, select_level
from tests.support.scripts import run_script

V2 = "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
V3 = f"{V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
V4 = f"{V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("+neon,+crc", "baseline"),
        (f"{V2},+avx,-avx2", "baseline"),
        (V4.replace("+fma", "-fma"), "baseline"),
        (f"{V3},-avx512f", "x86-64-v3"),
        (f"{V3},+avx512f,+avx512cd,-avx512bw", "x86-64-v3"),
        (V4, "x86-64-v4"),
    ],
)
def test_a_level_needs_all_of_its_features(features, expected):
    assert list_supported_levels(features)[-1] == expected


@pytest.mark.parametrize(
    ("features", "requested", "shipped", "expected"),
    [
        (V4, None, "x86-64-v3", "x86-64-v3"),
        (V4, "x86-64-v4", "x86-64-v3", "x86-64-v4"),
        (V4, "", "unknown", "x86-64-v4"),
        (V3, None, "x86-64-v4", "x86-64-v3"),
        (V3, "baseline", "x86-64-v3", "baseline"),
    ],
)
def test_shipped_code_sets_the_level_only_if_it_can_run(tmp_path, features, requested, shipped, expected):
    (tmp_path / shipped).mkdir()
    assert select_level(features, requested, tmp_path) == expected


@pytest.mark.parametrize("requested", ["x86-64-v4", "avx2"])
def test_an_unsupported_level_is_rejected(tmp_path, requested):
    with pytest.raises(ValueError, match=f"QPKIT_CPU_LEVEL.*{requested}.*only baseline, x86-64-v3"):
        select_level(V3, requested, tmp_path)


@pytest.mark.parametrize(("level", "expected"), [("x86-64-v3", ["128", "8"]), ("", ["256", "16"])])
def test_simd_constants_follow_the_level_instead_of_the_host(level, expected):
    code = f"""
        import numba.core.codegen
        numba.core.codegen.get_host_cpu_features = lambda: {V4!r}
        numba.config.CPU_NAME = numba.config.CPU_FEATURES = None
        from qpkit.jit.simd import types
        print(types.VECTOR_BYTES, types.MASKED_LANE_COUNT)
    """
    assert run_script(code, QPKIT_CPU_LEVEL=level) == expected


def test_machine_code_is_generated_for_the_level_instead_of_the_host(tmp_path):
    """A multiply-add is fused, and so rounded once, only if the level has the instruction."""
    (tmp_path / "sample.py").write_text(
        "from qpkit.jit.decorators import compiled\n"
        "multiply_add = compiled(simd=True)(lambda a, b, c: a * b + c)\n"
    )
    code = """
        from qpkit.jit.target import TARGET
        from sample import multiply_add
        print(TARGET.cpu_name, multiply_add(1 + 2.0**-30, 1 - 2.0**-30, -1.0) != 0)
    """
    for level in ("", "baseline"):
        cpu_name, is_fused = run_script(code, tmp_path, QPKIT_CPU_LEVEL=level, NUMBA_CACHE_DIR=str(tmp_path))
        assert is_fused == str(cpu_name != "x86-64")
