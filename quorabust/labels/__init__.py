"""Labels from traffic: which to ask for, what each one weighs, and what they prove."""
