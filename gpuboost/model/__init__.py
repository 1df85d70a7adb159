"""Fitted trees as plain NumPy arrays."""
