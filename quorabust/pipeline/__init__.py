"""The stages' rules, as plain functions that need no Prefect."""
