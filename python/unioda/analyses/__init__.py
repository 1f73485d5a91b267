"""The public analyses, such as `oda`, `fit` and `tree`. Each fits a rule, and then has
`unioda.resample` test and validate the fitting."""
