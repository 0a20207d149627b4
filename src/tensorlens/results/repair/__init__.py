"""What `tl.repair` returns."""
