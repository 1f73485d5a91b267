"""SPSS, Stata and SAS files, with their value labels and declared missing codes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from unioda.data.columns import CODE_TAG, apply_missing, missing_codes, note_hidden_codes, tidy
from unioda.data.files.layout import Request
from unioda.data.frames import as_series, check_columns
from unioda.data.levels import stray_levels
from unioda.errors import InputError, require

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
MAX_UNLABELLED = 10
"""A scale labelled only at its ends, such as 0 to 10, has at most this many bare codes."""


def read_labelled(request: Request) -> pl.DataFrame:
    pyreadstat = require("pyreadstat", "files")
    reader = READERS[request.path.suffix.lower()]
    options: dict[str, Any] = {"output_format": "dict"}
    if request.encoding and reader != "read_por":
        options["encoding"] = request.encoding
    catalog = request.path.with_suffix(".sas7bcat")
    declared = {"user_missing": True} if reader == "read_sav" else {}
    try:
        load = getattr(pyreadstat, reader)
        _, about = load(request.path, metadataonly=True, **declared, **options)
        check_columns(request.columns or (), about.column_names)
        names = list(about.column_names if request.columns is None else request.columns)
        table, _ = load(request.path, usecols=names, **options)
        labels = about.variable_value_labels
        if reader == "read_sas7bdat" and catalog.is_file():
            formats = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
            labels = {name: formats.get(form) for name, form in about.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"The file cannot be read ({error}).") from error
    if not isinstance(request.labels, bool):
        check_columns(request.labels, names)
    result = []
    for name in names:
        series = _plain(as_series(table[name], name))
        wanted = request.labels if isinstance(request.labels, bool) else name in request.labels
        # The caller applies the codes to other columns, and knows which of them are weights.
        if wanted and labels.get(name) and series.dtype.is_numeric():
            series = apply_missing(series, request.missing)
            gone = [*about.missing_ranges.get(name, [])]
            gone += [{"lo": code, "hi": code} for code in missing_codes(request.missing, name)]
            answers = _answers(labels[name], gone)
            series = _labelled(series, answers)
            if request.in_use and series.dtype.is_numeric():
                _refuse_labelled_strays(series, answers)
        result.append(series)
    return pl.DataFrame(result)


def _plain(series: pl.Series) -> pl.Series:
    """These formats store a blank for missing text, and SPSS and SAS store 3 as 3.0."""
    if series.dtype == pl.String:
        return series.str.strip_chars().replace("", None)
    if not series.dtype.is_float():
        return series
    series = series.fill_nan(None)
    whole = series.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(series).all() else series


def _answers(labels: Mapping[Any, str], gone: Sequence[Mapping[str, Any]]) -> dict[float, str]:
    """The labels of numeric codes outside every missing range."""
    ranges = [(span["lo"], span["hi"]) for span in gone if not isinstance(span["lo"], str)]
    return {
        float(code): label
        for code, label in labels.items()
        if not isinstance(code, str) and code == code
        if not any(low <= code <= high for low, high in ranges)
    }


def _refuse_labelled_strays(series: pl.Series, labels: Mapping[float, str]) -> None:
    """A measurement stays numeric, so nothing else would show that 999 = Refused is no age."""
    for code in stray_levels(series.drop_nulls().unique().sort().to_list()) if labels else ():
        if code in labels:
            raise InputError(
                f"Column {series.name!r} has the code {tidy(code)}, labelled {labels[code]!r} and "
                "far from its other values. If that means no answer, list the code in missing=; "
                "if it is a real value, pass the frame from read(path), or use --codes."
            )


def _labelled(series: pl.Series, labels: Mapping[float, str]) -> pl.Series:
    """An Enum in the order of the codes, unless the labels only annotate a measurement."""
    seen = set(map(float, series.unique().drop_nulls()))
    bare = seen - labels.keys()
    if len(labels) < 2 or len(bare) > MAX_UNLABELLED:
        return series
    between = all(min(labels) < code < max(labels) for code in bare)
    if not between and 2 * len(bare) >= len(seen):
        return series
    codes = sorted(seen | labels.keys())
    names = {code: labels.get(code, "").strip() or str(tidy(code)) for code in codes}
    repeats = Counter(names.values())
    strays = stray_levels(sorted(seen))
    for code, name in names.items():
        if code in strays:
            names[code] = CODE_TAG.format(label=name, code=tidy(code))
        elif repeats[name] > 1:
            names[code] = f"{name} ({tidy(code)})"
    note_hidden_codes(series.name, {name: code for code, name in names.items()})
    scale = pl.Enum(list(dict.fromkeys(names.values())))
    return series.cast(pl.Float64).replace_strict(names, return_dtype=scale)
