"""Who holds which bytes, worked out from addresses and strides. No value is ever read."""
