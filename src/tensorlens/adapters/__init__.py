"""One file per array library: describe an array, read a window, give its namespace."""
