from unioda.regression.linear import Aliases

__all__ = ["Aliases"]
