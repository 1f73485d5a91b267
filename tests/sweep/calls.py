"""The public calls, each as a function of a `Job`."""

import contextlib
import inspect
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit

import unioda
from unioda import cli
from unioda.regression.robust.spec import ESTIMATORS as ROBUST_ESTIMATORS
from unioda.sklearn import OptimalCutpoints, OptimalTree, OptimizedRegression, ScreenSelector

SAMPLING = frozenset({"weights", "counts", "clusters", "strata"})
TESTED = {"permutations": 19, "validate": 2}
UNTESTED = {"permutations": 0, "validate": None}


@dataclass(frozen=True)
class Job:
    """What a call is asked to analyse."""

    data: Any
    options: dict
    """The sampling design, and `levels` if the outcome is text."""
    as_categories: bool
    n_levels: int
    flags: tuple = ()
    """Further arguments for a command."""

    @property
    def term(self):
        return "C(v)" if self.as_categories else "v"

    @property
    def formula(self):
        return f"y ~ x + {self.term}"


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    run: Callable
    """From a `Job` to a result that has `to_dict`, a frame or plain data."""
    options: frozenset
    """The options of a `Job` that it takes."""
    kinds: tuple = ("path", "frame", "object")
    """The kinds of source that it takes."""
    exports: bool = False
    two_levels: bool = False
    streams: bool = False
    gaps: tuple | None = None
    """The columns that may have missing values, if not all may."""
    takes_dates: bool = True
    """Dates are swept as categories, which a call with no way to ask for them must refuse."""
    outputs: tuple = ()
    """The flags with which a command writes a file."""


def _function(name, function, arguments, settings=None, **traits):
    """A Python call. `arguments` gives those that depend on the job, by keyword."""
    parameters = frozenset(inspect.signature(function).parameters)

    def run(job):
        return function(data=job.data, **arguments(job), **(settings or {}), **job.options)

    return Call(name, run, parameters, **traits)


def _formula(job):
    return {"formula": job.formula}


def _candidates(job):
    return {"formula": f"{job.formula} + z"}


def _attribute(job):
    return {"attribute": "v", "outcome": "y", "categorical": job.as_categories or None}


def _attributes(job):
    categorical = ["v"] if job.as_categories else None
    return {"outcome": "y", "attributes": ["x", "v"], "categorical": categorical}


def _groups(job):
    categorical = ["v"] if job.as_categories else None
    return {"group": "y", "attributes": ["x", "v"], "categorical": categorical}


def _fit(name, settings, exports=True, **traits):
    return _function(name, unioda.fit, _formula, settings, exports=exports, **traits)


def _tree(search, settings, **traits):
    settings = {"search": search, "depth": 2} | settings
    return _function(f"tree {search}", unioda.tree, _attributes, settings, exports=True, **traits)


def _robust(estimator, **traits):
    settings = {"estimator": estimator, "resamples": 0}
    if estimator in ("lts", "lta", "lms"):
        settings |= {"exact": False, "starts": 20}
    call = _function(f"robust {estimator}", unioda.robust, _formula, settings, **traits)
    if estimator in ("lad", "huber", "bisquare", "mm"):
        return call
    return replace(call, options=call.options - {"weights"})


def run_command(*arguments):
    """Runs the command line in this process, and returns what it printed."""
    printed = io.StringIO()
    complaint = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(complaint):
        code = cli.main([str(argument) for argument in arguments])
    if code == cli.BAD_INPUT:
        raise unioda.InputError(complaint.getvalue())
    assert code == 0
    return printed.getvalue()


def _command(name, arguments, options, outputs=("--report", "--save"), sampling=SAMPLING):
    def run(job):
        flags = [
            f"--{option}={','.join(value) if option == 'levels' else value}"
            for option, value in job.options.items()
        ]
        return json.loads(
            run_command(name, job.data, *arguments(job), *flags, *job.flags, "--json")
        )

    return Call(
        f"unioda {name}", run, frozenset(sampling | options), kinds=("path",), outputs=outputs
    )


def _estimator(name, build, result, columns=("x", "v"), **traits):
    """A scikit-learn estimator. `result` takes it, once fitted, and its features."""

    def run(job):
        features = job.data[list(columns)]
        weights = job.data[job.options["weights"]] if "weights" in job.options else None
        estimator = build(job).set_params(levels=job.options.get("levels"))
        return result(estimator.fit(features, job.data["y"], sample_weight=weights), features)

    return Call(name, run, frozenset({"weights", "levels"}), kinds=("frame",), **traits)


def _wrapped(attribute):
    """The result inside a classifier, which must keep scikit-learn's order of classes."""

    def result(classifier, features):
        assert list(classifier.classes_) == sorted(classifier.classes_)
        assert len(classifier.predict(features)) == len(features)
        return getattr(classifier, attribute)

    return result


_BANDS = TESTED | {"n_bands": 3}
_QUICK_FLAGS = ("--permutations=0", "--validate=none")
_ATTRIBUTE_FLAGS = ("--outcome=y", "--attributes=x,v", *_QUICK_FLAGS)

CALLS = [
    _fit("fit", TESTED),
    _fit("fit untested", UNTESTED, streams=True),
    _fit("fit with requirements", {"at_least": {"share": 20}} | UNTESTED, streams=True),
    _fit("fit keeping gaps", {"incomplete": "keep"} | UNTESTED, streams=True),
    _fit("fit ordinal", {"estimator": "ordinal"} | TESTED),
    _fit("fit flexible", {"estimator": "flexible"} | UNTESTED),
    _function(
        "fit pooled categories",
        unioda.fit,
        lambda job: {"formula": f"{job.formula} + C(rater)"},
        {"estimator": "flexible"} | UNTESTED,
        exports=True,
    ),
    _fit("fit F1", {"objective": "f1"} | TESTED, two_levels=True),
    _fit("fit Ridge", {"estimator": Ridge()} | UNTESTED, exports=False),
    _fit("fit stepwise", {"select": "stepwise"} | TESTED),
    _fit("fit best subsets", {"select": "best_subsets"} | UNTESTED),
    *(_fit(f"fit {name}", {"estimator": name} | UNTESTED) for name in ("huber", "mm")),
    _function("oda", unioda.oda, _attribute, TESTED, exports=True),
    _function(
        "cutpoints", unioda.cutpoints, lambda _: {"scores": "x", "outcome": "y"}, exports=True
    ),
    _function(
        "cutpoints smooth",
        unioda.cutpoints,
        lambda _: {"scores": "x", "outcome": "y", "smooth": True},
        exports=True,
    ),
    _function(
        "evaluate",
        unioda.evaluate,
        lambda job: {"actual": "y", "predicted": "x", "cutpoints": [-0.5, 0.5][: job.n_levels - 1]},
    ),
    _tree("grow", {"permutations": 39, "validate": None}),
    _tree("exact", UNTESTED),
    _tree(
        "cta",
        {"validate": None, "permutations": 19, "search_options": {"iterations": 99, "loo": None}},
        two_levels=True,
    ),
    _function("screen", unioda.screen, _attributes, TESTED | {"adjust": None}),
    _function(
        "bands", unioda.bands, lambda _: {"score": "x", "outcome": "y"}, _BANDS, exports=True
    ),
    _function(
        "screen bands", unioda.screen, lambda _: {"outcome": "y", "attributes": ["x", "z"]}, _BANDS
    ),
    _function("balance", unioda.balance, _groups, {"permutations": 19}),
    _function("fit_many", unioda.fit_many, lambda job: {"formulas": [job.formula]}, UNTESTED),
    _function("ols", unioda.ols, _formula),
    _function(
        "hierarchical", unioda.hierarchical, lambda job: {"outcome": "y", "blocks": ["x", job.term]}
    ),
    Call(
        "compare",
        lambda job: unioda.compare("y ~ x", job.formula, data=job.data, **job.options),
        SAMPLING,
    ),
    _function("best_subsets", unioda.best_subsets, _candidates),
    _function("stepwise", unioda.stepwise, _candidates),
    _function("build_model", unioda.build_model, _formula, {"interactions": False}),
    _robust("bisquare"),
    # The others take their data by the same path, so they meet only the quickest sources.
    *(_robust(name, kinds=("frame",)) for name in ROBUST_ESTIMATORS if name != "bisquare"),
    _function(
        "robust_check", unioda.robust_check, _formula, {"estimators": ["huber"], "resamples": 0}
    ),
    _function("leverage_points", unioda.leverage_points, _formula),
    _estimator(
        "OptimizedRegression",
        lambda _: OptimizedRegression(),
        _wrapped("model_"),
        exports=True,
        takes_dates=False,
        gaps=(),
    ),
    _estimator(
        "OptimalTree",
        lambda _: OptimalTree(search="exact", depth=2),
        _wrapped("tree_"),
        exports=True,
        gaps=("v", "x"),
    ),
    _estimator(
        "OptimalCutpoints",
        lambda job: OptimalCutpoints(cv=PredefinedSplit(job.data["fold"].to_list())),
        _wrapped("rule_"),
        columns=("x", "z"),
        gaps=(),
    ),
    _estimator(
        "ScreenSelector",
        lambda job: ScreenSelector(
            k=1, permutations=19, categorical=["v"] if job.as_categories else None
        ),
        lambda selector, _: selector.results_,
        gaps=("v", "x"),
    ),
    _command("fit", lambda job: [job.formula, *_QUICK_FLAGS], {"levels"}),
    _command(
        "oda",
        lambda job: [
            "--outcome=y",
            "--attribute=v",
            *["--categorical"] * job.as_categories,
            *_QUICK_FLAGS,
        ],
        {"levels"},
    ),
    _command(
        "cutpoints",
        lambda _: ["--outcome=y", "--scores=x"],
        {"levels", "by"},
        sampling={"weights", "counts"},
    ),
    _command(
        "screen",
        lambda job: [*_ATTRIBUTE_FLAGS, *["--categorical=v"] * job.as_categories],
        {"levels", "by"},
        ("--output",),
    ),
    _command(
        "tree",
        lambda job: [*_ATTRIBUTE_FLAGS, "--depth=2", *["--categorical=v"] * job.as_categories],
        {"levels", "by"},
    ),
    _command("evaluate", lambda _: ["--outcome=y", "--predicted=y"], {"levels"}, ("--report",)),
    _command("bands", lambda _: ["--outcome=y", "--score=x", *_QUICK_FLAGS], {"levels", "by"}),
    _command(
        "balance",
        lambda job: ["--group=y", "--attributes=x,v", *["--categorical=v"] * job.as_categories],
        {"levels", "by"},
        ("--report",),
    ),
    _command("regress", lambda job: [job.formula], {"by"}, ("--report", "--output")),
    _command(
        "select", lambda job: [job.formula, "--method=backward"], {"by"}, ("--report", "--output")
    ),
]
