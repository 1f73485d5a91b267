"""What follows from a field's declaration alone."""

from dataclasses import dataclass

import pytest

import unioda
from unioda.data.design import Design
from unioda.export.codec import decode, encode
from unioda.export.saving import KINDS
from unioda.resample.validation import Gain


@dataclass(frozen=True)
class LaterGain(Gain):
    by_level: dict[bool | int | float | str, tuple[float, ...]] | None = None


def test_a_new_field_is_saved_checked_and_optional():
    gain = LaterGain(1.0, 0.0, 2.0, by_level={1: (0.5,), "1": ()})
    assert decode(encode(gain), LaterGain) == gain
    assert decode(encode(Gain(1.0, 0.0, 2.0)), LaterGain).by_level is None
    with pytest.raises(ValueError, match="is not a number"):
        decode(encode(gain) | {"by_level": [[1, ["0.5"]]]}, LaterGain)


def test_a_holder_of_rows_is_never_written(anes96):
    design = unioda.ols("PID ~ age", anes96).sample.design
    with pytest.raises(NotImplementedError, match="hold rows"):
        encode(design, Design)


def test_a_file_cannot_fill_a_field_that_stays_out(anes96):
    saved = encode(unioda.oda("age", "vote", data=anes96, permutations=0))
    assert "learner" not in saved
    assert "gaps" not in saved["rule"]
    assert decode(saved | {"learner": {}}, KINDS["analysis"]).learner is None
