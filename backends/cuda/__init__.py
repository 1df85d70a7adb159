"""CUDA through CuPy, which is imported only when a GPU is wanted."""
