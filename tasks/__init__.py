"""Prefect tasks, a file per stage. Each loads by reference, calls the library and records."""

from quorabust.telemetry import keep_prefect_quiet

keep_prefect_quiet()
