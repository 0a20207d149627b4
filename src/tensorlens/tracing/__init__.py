"""Watch code run and emit one stream of operations. Knows nothing of what listens."""
