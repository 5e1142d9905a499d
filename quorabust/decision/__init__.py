"""From probabilities to decisions. Positive means `score >= threshold`."""
