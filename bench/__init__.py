"""Benchmarks of gpuboost against its peers. Run ``python -m bench --help``."""
