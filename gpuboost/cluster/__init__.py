"""Fitting and predicting on Dask arrays and frames."""
