from unioda.regression.sandwich import Survey, subpopulation, take_subpopulation, tally

__all__ = ["Survey", "subpopulation", "take_subpopulation", "tally"]
