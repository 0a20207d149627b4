"""One file for each library, named after its top-level module. See `adapters.registry`."""
