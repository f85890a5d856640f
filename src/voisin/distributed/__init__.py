"""Training and prediction on Dask clusters."""
