"""Importing a module here registers the layout or the charts of its results."""

from unioda.report import analysis as analysis
from unioda.report import classification as classification
from unioda.report import comparing as comparing
from unioda.report import model as model
from unioda.report import regression as regression
from unioda.report import regression_charts as regression_charts
from unioda.report import regression_checks as regression_checks
from unioda.report import robust as robust
from unioda.report import roc as roc
from unioda.report import rule_charts as rule_charts
from unioda.report import scores as scores
from unioda.report import selection as selection
from unioda.report import tree as tree
