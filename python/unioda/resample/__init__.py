"""Permutation tests, validation and the bootstrap, for any learner."""
