"""Prefect flows: what runs in which order."""

import quorabust.tasks  # noqa: F401 (it must come before Prefect does)
