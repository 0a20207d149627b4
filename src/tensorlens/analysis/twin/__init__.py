"""The high-precision twin of a run: where its values are kept, and how a step is redone."""
