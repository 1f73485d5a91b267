"""The options of the permutation test and of validation, which are checked at the start of a public
call."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from unioda.checks import check_choice, check_whole
from unioda.data.frames import Data
from unioda.errors import InputError
from unioda.resample.executors import Executor, check_executor
from unioda.runtime import check_seed

MAX_PERMUTATIONS = 100_000_000
MAX_FOLDS = 10_000
WORDS = ("auto", "loo")


class Splitter(Protocol):
    def split(self, x: Any, y: Any, groups: Any, /) -> Any: ...
    def get_n_splits(self) -> int: ...


class PredefinedSplits(list[Any]):
    """The splits of scikit-learn's `PredefinedSplit`, which names rows of the user's data."""

    def __init__(self, splitter: Any) -> None:
        super().__init__(splitter.split())
        self.height = len(splitter.test_fold)


Permutations: TypeAlias = int | Literal["auto"]
Validate: TypeAlias = (
    Literal["auto", "loo"] | int | Splitter | list[Any] | tuple[Any, Any] | Data | None
)


@dataclass(frozen=True, eq=False)
class Resampling:
    """The user's options for the permutation test and for validation, with the settings that
    `fit_many` and `oda` add for their own use."""

    permutations: Permutations = "auto"
    stop_after: int | None = None
    validate: Any = "auto"
    seed: int = 0
    executor: Executor | None = None
    share: float = 1.0
    """The fraction of the default time budget that this analysis's test gets. It is below 1 when
    several analyses run in one call."""
    fewest_permutations: int = 0
    """The fewest permutations to run, whatever was planned. A call with many analyses sets it so
    that an adjusted p-value can reach alpha."""
    takes_arrays: bool = False
    """Whether hold-out data may be a pair of arrays, as they may for one attribute."""

    def __post_init__(self) -> None:
        if isinstance(self.permutations, str):
            check_choice("permutations", self.permutations, ["auto"])
        else:
            check_whole("permutations", self.permutations, 0, MAX_PERMUTATIONS)
        if self.stop_after is not None:
            check_whole("stop_after", self.stop_after, 1, MAX_PERMUTATIONS)
        object.__setattr__(self, "seed", check_seed(self.seed))
        if self.executor is not None:
            check_executor(self.executor)
        if hasattr(self.validate, "test_fold"):
            object.__setattr__(self, "validate", PredefinedSplits(self.validate))
        elif isinstance(self.validate, Iterator):
            object.__setattr__(self, "validate", list(self.validate))
        elif isinstance(self.validate, Real | np.bool_):
            check_whole("validate", self.validate, 2, MAX_FOLDS, ", as a number of folds,")
        elif isinstance(self.validate, str) and self.validate not in WORDS:
            is_path = os.path.splitext(self.validate)[1] or os.path.isdir(self.validate)
            if not is_path:
                check_choice("validate", self.validate, WORDS)
        is_pair = isinstance(self.validate, tuple | list) and self.validation == "holdout"
        if is_pair and not self.takes_arrays:
            raise InputError("Hold-out data here is a file or a frame with the same columns.")

    @property
    def validation(self) -> Literal["none", "auto", "loo", "folds", "given", "holdout"]:
        """The kind of validation that the option `validate` asks for. "given" stands for the user's
        splitter or list of splits, and "holdout" for separate data."""
        validate = self.validate
        if validate is None:
            return "none"
        if isinstance(validate, str):
            return "auto" if validate == "auto" else "loo" if validate == "loo" else "holdout"
        if isinstance(validate, Real):
            return "folds"
        return "given" if hasattr(type(validate), "split") or _is_splits(validate) else "holdout"

    @property
    def splits_rows(self) -> bool:
        """Whether validation holds out some of the training data."""
        return self.validation not in ("none", "holdout")


def _is_splits(validate: Any) -> bool:
    """Returns True if `validate` is a list of (train, test) splits. A pair of flat arrays is not
    such a list: it is hold-out data."""
    if not isinstance(validate, list | tuple):
        return False
    return all(
        isinstance(split, list | tuple) and len(split) == 2 and np.ndim(split[0]) > 0
        for split in validate
    )
