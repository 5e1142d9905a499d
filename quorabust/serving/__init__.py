"""Scoring with a finished version. Evaluation and every user-facing path share it."""
