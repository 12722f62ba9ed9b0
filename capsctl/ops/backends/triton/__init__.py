"""Triton kernels for half-precision training on CUDA.

`operators` wraps them for PyTorch. It imports Triton only when a kernel first runs.
"""
