"""Known unstable formulas: find them in the code that ran, and write their stable forms."""
