"""How two arrays differ, and what explains it. `findings.examine` is the way in."""
