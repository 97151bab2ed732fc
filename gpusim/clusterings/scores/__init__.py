"""What is read from a table: pair counts, information, and the best matching."""
