"""`bands`: ranges of a score that differ most in a rate, a mean or survival."""
