"""Least squares, diagnostics, robust fits and the choice of predictors."""
