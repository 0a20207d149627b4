"""What each mathematical operation is, and the calls of them that a watched run reports."""
