"""The SQL registry: an append-only record of everything that was done to a model."""
