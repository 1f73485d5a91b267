"""`fit` on more rows than memory holds."""
