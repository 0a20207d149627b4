"""The result of `tl.lineage`, and the note under a dtype or device error."""
