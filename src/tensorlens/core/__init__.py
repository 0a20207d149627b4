"""Number formats: their limits, their bits and their text."""
