"""Kernels for float32 on a CPU, which Numba compiles at their first use and keeps on disk.

Numba is imported only when a kernel is chosen, so others import only `operators` and `rules`. The
loops are easiest to read in this order:

  lanes.py      a vector of numbers that the processor works on at once
  products.py   matrix products of such vectors
  launch.py     `@loop`, which compiles a function and shares its tasks among threads
  norm.py       the simplest kernel, whose form all the others follow

Throughout, L is the number of lanes in a vector, and `dx` is the gradient of `x`. A loop cannot
allocate, so it is given its outputs, and scratch arrays with one part for each thread.
"""
