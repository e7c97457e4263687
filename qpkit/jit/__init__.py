"""The Numba layer: decorators, the cache of compiled code, SIMD, and every use of Numba's private API."""
