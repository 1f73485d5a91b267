"""Many analyses in one call."""
