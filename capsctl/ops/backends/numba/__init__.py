"""Kernels for float32 on a CPU, which Numba compiles at their first use and keeps on disk.

Numba is imported only when one is chosen, so `operators` is all that others import.
"""
