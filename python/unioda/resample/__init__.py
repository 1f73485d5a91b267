"""Permutation tests, validation and the bootstrap for any learner, which is the training rows
together with every fitting step that sees their outcome."""
