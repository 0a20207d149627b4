"""Double-word arithmetic over the array API, and the rule for each operation in it."""
