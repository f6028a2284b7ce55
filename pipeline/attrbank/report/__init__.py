"""Pages, charts and tables for people. No torch."""
