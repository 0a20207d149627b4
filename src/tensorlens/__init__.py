"""See any array exactly, and check results against a high-precision reference."""
