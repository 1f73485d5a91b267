"""Rules, their performance, permutation tests and validation."""
