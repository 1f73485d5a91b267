from unioda.regression.diagnostics import FITTED, LARGE_RESIDUAL, high_leverage

__all__ = ["FITTED", "LARGE_RESIDUAL", "high_leverage"]
