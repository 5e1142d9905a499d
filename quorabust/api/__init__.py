"""`quorabust.Model`: every operation, once. Heavy libraries load when an operation needs them."""
