"""Metrics as plain functions on a `Sample`. An undefined metric is None, never NaN."""
