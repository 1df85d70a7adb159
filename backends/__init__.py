"""Devices: which one to use, its array namespace, and its kernels."""
