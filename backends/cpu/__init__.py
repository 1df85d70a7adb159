"""The CPU: NumPy arrays, and Numba kernels that are imported only when a job needs them."""
