"""A finished version: its artifacts, and the one path by which it scores."""
