"""Studies: the rows of a table as settings, run across stages."""
