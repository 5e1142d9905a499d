"""Scored, labelled rows, as the statistics take them."""

from quorabust.core.arrays import Sample

__all__ = ["Sample"]
