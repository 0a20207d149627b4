"""What the public functions return: summaries, dictionaries, plots and view data."""
