"""Results as files and expressions that work elsewhere."""
