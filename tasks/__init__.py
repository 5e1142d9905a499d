"""Prefect tasks: thin wrappers that give the pipeline's stages retries, logs and fan-out."""

import os

# Prefect reports usage to its makers unless it is told not to before it is imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
