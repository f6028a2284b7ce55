"""Workers and progress."""
