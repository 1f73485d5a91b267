from unioda.regression.sandwich import term_test

__all__ = ["term_test"]
