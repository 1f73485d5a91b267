"""Choosing predictors: best subsets, stepwise walks and the five stages of model building."""
