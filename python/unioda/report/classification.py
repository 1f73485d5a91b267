"""Layouts of rules, their performance and their tests."""
