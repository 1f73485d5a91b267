"""From files and frames to arrays: reading, outcome levels, formulas and design matrices."""
