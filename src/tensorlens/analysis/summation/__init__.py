"""The order in which a kernel adds, found by experiment."""
