"""The result of `tl.compare`: of two arrays, or of two containers."""
