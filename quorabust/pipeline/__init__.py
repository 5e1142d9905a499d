"""The stages' rules about traffic and its labels, as plain functions that need no Prefect."""
