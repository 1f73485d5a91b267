"""Saved files. `saving` writes and reads the file, `codec` converts a result to and from plain
data, `parts` says what stays out and what is checked, and `migration` knows the older formats."""
