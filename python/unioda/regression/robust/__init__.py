"""Robust regression, leverage points, and the check of least squares against robust fits."""
