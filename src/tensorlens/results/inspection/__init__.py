"""The results of `tl.inspect`: one array, or the arrays of a container."""
