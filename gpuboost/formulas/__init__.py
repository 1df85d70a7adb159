"""Elementwise arithmetic, written once for every backend.

A formula is ``f(xp, ...)``: operators and the functions of ``kinds.Namespace``, with no branch
on a value. Array backends run it on arrays; ``trace`` records it for Numba and CUDA. Every step
is exactly rounded, so all of them return the same bits.
"""
