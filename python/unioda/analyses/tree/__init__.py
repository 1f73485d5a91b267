"""Classification trees: `tree`, its three searches and its result."""
