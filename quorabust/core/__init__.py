"""Types and settings that every layer shares."""
