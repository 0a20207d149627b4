"""The result of `tl.memory`."""
