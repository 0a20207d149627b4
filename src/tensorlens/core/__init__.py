"""What everything builds on: number formats, nested objects, progress and faults."""
