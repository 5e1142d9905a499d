"""Intents: which of many labels a text has, or none of them."""
