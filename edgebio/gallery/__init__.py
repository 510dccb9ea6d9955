"""The encrypted store of people, and its audit log."""
