"""The `tensorlens` command."""
