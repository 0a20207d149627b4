"""The result of comparing two runs."""
