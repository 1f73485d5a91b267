"""Classification rules, the objectives that they optimise, and the measures of their accuracy."""
