"""Extensions of Numba's compiler. They determine all generated code, so every cache key covers them."""
