"""Looking after a workspace: checking it, and clearing out what nothing names."""
