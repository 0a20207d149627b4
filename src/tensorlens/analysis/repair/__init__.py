"""Look for the smallest change that makes an audit ok, by trying changes."""
