"""Rules, their objectives and their performance."""
