"""Vectorised maps from inner products or distances to kernel values.

The exponential uses range reduction, 2**t = 2**n * 2**r with an integer n and |r| <= 1/2, and a polynomial
in r. Integer powers use exponentiation by squaring.

`svm.devices.gpu.formulas` compiles the three public `compute_` functions with Triton too. They may use only
arithmetic, and the helpers and constants that it replaces.
"""

import math
from typing import Any

from qpkit.jit.decorators import subroutine
from qpkit.jit.simd import (
    VECTOR_BYTES,
    broadcast,
    build_powers_of_two,
    get_lane_count,
    load_double,
    maximum,
    minimum,
    store,
)
from svm.kernels.tiles import FACTORED_RBF, POLYNOMIAL, SIGMOID, Formula, Reals, uses_norm_expansion

type _Vector = Any  # a SIMD vector, which exists only in compiled code

_LOG2_E = 1 / math.log(2)

_MAX_EXPONENT = 60.0  # tanh has reached -1 in either precision, and 2**60 does not overflow float32
_MAX_DECAY_EXPONENT = 1e-30  # 2**this rounds to 1; a minimum with exactly 0 takes LLVM two instructions
_MIN_EXPONENT_FLOAT32 = -60.0  # keeps products of kernel values out of the slow subnormal range
_MIN_EXPONENT_FLOAT64 = -1023.0  # has the biased exponent 0, so the result is exactly zero

# Adding one of these rounds to an integer, and leaves that integer's biased exponent in the low bits.
_ROUNDING_SHIFT_FLOAT32 = 1.5 * 2.0**23 + 127
_ROUNDING_SHIFT_FLOAT64 = 1.5 * 2.0**52 + 1023

# Least-squares fits of 2**r - 1 on [-1/2, 1/2], highest degree first, with errors of 1e-7 and 4e-17.
_COEFFICIENTS_FLOAT32 = (
    0.0013218672481606832,
    0.00967169793839856,
    0.05550892952451232,
    0.24022238002741136,
    0.693146855941691,
)
_COEFFICIENTS_FLOAT64 = (
    4.4307278984010006e-10,
    7.073810155099939e-09,
    1.0178229258049398e-07,
    1.3215435106247474e-06,
    1.5252733412140717e-05,
    0.00015403530457518835,
    0.0013333558146874727,
    0.009618129107593736,
    0.05550410866481954,
    0.24022650695910133,
    0.6931471805599453,
)


@subroutine(forceinline=True)
def _evaluate_float32_fit(r: _Vector) -> _Vector:
    """Return 2**r by Horner's rule. LLVM does not unroll a loop over the coefficients of such vectors."""
    c5, c4, c3, c2, c1 = _COEFFICIENTS_FLOAT32
    return ((((r * c5 + c4) * r + c3) * r + c2) * r + c1) * r + 1.0


@subroutine(forceinline=True)
def _evaluate_float64_fit(r: _Vector) -> _Vector:
    """Return 2**r by Horner's rule in r^2, which halves the length of the dependency chain."""
    c11, c10, c9, c8, c7, c6, c5, c4, c3, c2, c1 = _COEFFICIENTS_FLOAT64
    square = r * r
    polynomial = ((r * c11 + c10) * r + c9) * square + (r * c8 + c7)
    polynomial = (polynomial * square + (r * c6 + c5)) * square + (r * c4 + c3)
    return (polynomial * square + (r * c2 + c1)) * r + 1.0


@subroutine(forceinline=True)
def _compute_exp2(exponent: _Vector, is_float32: bool) -> _Vector:
    """Return 2**exponent for exponent <= `_MAX_EXPONENT`, clamped below at the precision's minimum."""
    shift = _ROUNDING_SHIFT_FLOAT32 if is_float32 else _ROUNDING_SHIFT_FLOAT64
    exponent = maximum(exponent, _MIN_EXPONENT_FLOAT32 if is_float32 else _MIN_EXPONENT_FLOAT64)
    shifted = exponent + shift
    remainder = exponent - (shifted - shift)
    polynomial = _evaluate_float32_fit(remainder) if is_float32 else _evaluate_float64_fit(remainder)
    return polynomial * build_powers_of_two(shifted)


@subroutine(forceinline=True)
def _compute_power(base: _Vector, degree: int) -> _Vector:
    power = broadcast(base, 1.0)
    while degree:
        if degree & 1:
            power = power * base
        base = base * base
        degree >>= 1
    return power


@subroutine(forceinline=True)
def compute_polynomial(products: _Vector, gamma: float, coef0: float, degree: int) -> _Vector:
    """Return (gamma * products + coef0) ** degree."""
    return _compute_power(products * gamma + coef0, degree)


@subroutine(forceinline=True)
def compute_sigmoid(products: _Vector, gamma: float, coef0: float, is_float32: bool) -> _Vector:
    """Return tanh(u) = 2 / (1 + exp(-2u)) - 1 for u = gamma * products + coef0."""
    exponent = minimum(products * (gamma * _LOG2_E * -2.0) - coef0 * _LOG2_E * 2.0, _MAX_EXPONENT)
    return broadcast(exponent, 2.0) / (_compute_exp2(exponent, is_float32) + 1.0) - 1.0


@subroutine(forceinline=True)
def compute_exponential(values: _Vector, rate: float, is_float32: bool) -> _Vector:
    """Return exp(rate * values), for an exponent that is positive only by rounding error."""
    return _compute_exp2(minimum(values * (rate * _LOG2_E), _MAX_DECAY_EXPONENT), is_float32)


@subroutine()
def apply_formula(formula: Formula, tile: Reals, row_count: int) -> None:
    """Replace the inner products or distances in the tile's first `row_count` rows by kernel values.

    Rows are processed in pairs, so `tile` must have storage for an even number of rows.
    """
    offsets = range(0, row_count * get_lane_count(tile), 2 * get_lane_count(tile))
    is_float32 = 4 * get_lane_count(tile) == VECTOR_BYTES  # a constant, unlike the array's itemsize
    gamma, coef0 = formula.gamma, formula.coef0
    if formula.kind == POLYNOMIAL:
        for offset in offsets:
            store(tile, offset, compute_polynomial(load_double(tile, offset), gamma, coef0, formula.degree))
    elif formula.kind == SIGMOID:
        for offset in offsets:
            store(tile, offset, compute_sigmoid(load_double(tile, offset), gamma, coef0, is_float32))
    elif formula.kind != FACTORED_RBF:
        rate = 2.0 * gamma if uses_norm_expansion(formula) else -gamma
        for offset in offsets:
            store(tile, offset, compute_exponential(load_double(tile, offset), rate, is_float32))
