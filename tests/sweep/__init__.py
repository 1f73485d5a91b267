"""Crosses every call with every source, column type, sampling design and export.

`test_sweep.py` holds the rules that each case must obey. A feature joins by one entry in a list:

- `calls.CALLS`: a public call, an estimator or a command
- `sources.SOURCES`: a kind of file or frame
- `tables.PREDICTORS`, `OUTCOMES`, `DESIGNS`, `GAPS` or `ORDERS`: what the table holds
- `exports.EXPORTS`: another way to get predictions
"""
