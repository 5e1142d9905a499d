"""Looking after a workspace: checking it, clearing it out, and telling people of it."""
