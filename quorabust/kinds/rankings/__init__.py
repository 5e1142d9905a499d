"""Rankings: how likely each of a query's documents is to be relevant."""
