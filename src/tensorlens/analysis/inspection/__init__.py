"""What one array holds: statistics, searches, histograms and overviews, block by block."""
