"""Chunked execution: regions, arrays that are read or computed by region, and dask graphs over them."""
