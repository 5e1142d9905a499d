"""Maps from raw score to probability, and what each one was fitted for."""
