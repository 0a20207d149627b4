"""The result of `tl.summation_order`."""
