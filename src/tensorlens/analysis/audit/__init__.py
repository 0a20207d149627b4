"""Measure a run against its twin, and work out which step is to blame."""
