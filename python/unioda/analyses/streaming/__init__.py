"""Runs `fit` on data too large for memory, by reading the rows in several passes."""
