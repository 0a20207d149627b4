"""One folder for each library. The protocol is `arrays/backend.py`, beside the registry."""
