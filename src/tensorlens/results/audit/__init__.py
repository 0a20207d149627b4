"""The result of an audit: its records, its words, its view and its plot."""
