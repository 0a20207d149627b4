"""Quantization to a few bits, with one scale for a tensor, a channel or a block."""
