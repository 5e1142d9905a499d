"""Types and settings that every layer shares."""

__version__ = "0.2.0"
