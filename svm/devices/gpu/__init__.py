"""Kernel evaluation on a CUDA GPU. Its modules import PyTorch and Triton, which are optional dependencies."""
