"""Prefect flows: what runs in which order."""

from quorabust.telemetry import keep_prefect_quiet

keep_prefect_quiet()
