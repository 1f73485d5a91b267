"""Reads SPSS, Stata and SAS files, with their labels, dates and declared missing codes."""

import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from unioda.data.columns import Scale, check_columns, tidy
from unioda.data.files.cells import narrowed
from unioda.data.files.encoding import codec_name
from unioda.data.files.layout import Request
from unioda.data.missing import apply_missing, missing_codes
from unioda.data.provenance import Codebook
from unioda.data.series import as_series
from unioda.errors import InputError, require
from unioda.writing import protect

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
MAX_UNLABELLED = 10
"""The most distinct codes without a value label that a column may have and still be read as a
labelled scale. The limit allows for a scale from 0 to 10 that is labelled only at its ends."""

_DAY = 86_400
_SPSS_TIMES = (
    ("[AEJS]?DATE", pl.Date, 1),
    ("DATETIME|YMDHMS", pl.Datetime, 1),
    ("D?TIME", pl.Time, 1),
)
_SAS_TIMES = (
    ("(WEEK)?DATE|(MMDDYY|DDMMYY|YYMMDD)[BCDNPS]?|(B|E|IS)8601DA|%t?d.*", pl.Date, _DAY),
    ("DATETIME|DATEAMPM|MDYAMPM|(B|E|IS)8601DT", pl.Datetime, 1),
    ("TIME(AMPM)?|HHMM|TOD|(B|E|IS)8601TM", pl.Time, 1),
    ("%tcHH:MM(:SS)?", pl.Time, 0.001),
    ("%t[cC].*", pl.Datetime, 0.001),
)
"""Each display format of SAS or Stata that marks a time, with its type and its unit in seconds."""


def read_labelled(request: Request) -> pl.DataFrame:
    reader = READERS[request.path.suffix.lower()]
    table, metadata, labels = _load(request, reader)
    if not isinstance(request.labels, bool):
        check_columns(request.labels, table)
    columns = []
    annotations = {}
    for name, values in table.items():
        series = _plain(as_series(values, name), metadata.readstat_variable_types[name])
        wanted = request.labels if isinstance(request.labels, bool) else name in request.labels
        # The caller applies the codes to other columns, and knows which of them are weights.
        if wanted and labels.get(name):
            series = apply_missing(series, request.missing)
            gone = [*metadata.missing_ranges.get(name, [])]
            gone += [{"lo": code, "hi": code} for code in missing_codes(request.missing, name)]
            answers = _answers(labels[name], gone, series.dtype == pl.String)
            series = _labelled(series, answers)
            if series.dtype.is_numeric():
                annotations[name] = answers
        if series.dtype.is_numeric():
            series = _timed(series, metadata.original_variable_types[name] or "", reader, request)
        columns.append(series)
    described = {name: text for name in table if (text := metadata.column_names_to_labels[name])}
    weighted = reader == "read_sav" and request.weighted
    weight = _spss_weight(request.path, metadata.readstat_variable_types) if weighted else None
    return Codebook(described, annotations, weight).attach(pl.DataFrame(columns))


def _load(request: Request, reader: str) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Returns the wanted columns, the whole file's metadata, and each column's value labels."""
    pyreadstat = require("pyreadstat", "files")
    options: dict[str, Any] = {"output_format": "dict"}
    if request.encoding and reader != "read_por":
        # The reader uses iconv, which knows Python's own name for an encoding but not its aliases.
        options["encoding"] = codec_name(request.encoding).replace("_", "-")
    catalog = request.path.with_suffix(".sas7bcat")
    declared = {"user_missing": True} if reader == "read_sav" else {}
    try:
        load = getattr(pyreadstat, reader)
        raw = options | {"disable_datetime_conversion": True}
        _, metadata = load(request.path, metadataonly=True, **declared, **raw)
        check_columns(request.columns or (), metadata.column_names)
        names = list(metadata.column_names if request.columns is None else request.columns)
        table, _ = load(request.path, usecols=names, **raw)
        labels = metadata.variable_value_labels
        if reader == "read_sas7bdat" and catalog.is_file():
            protect(catalog)
            formats = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
            labels = catalog_labels(metadata.variable_to_label, formats)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"The file cannot be read ({error}).") from error
    return {name: table[name] for name in names}, metadata, labels


def catalog_labels(formats: Mapping[str, str], catalog: Mapping[str, Any]) -> dict[str, Any]:
    """Looks up each column's value labels in a SAS catalog, by the name of the column's format."""
    known = {_without_width(form).upper(): labels for form, labels in catalog.items()}
    return {name: known.get(_without_width(form).upper()) for name, form in formats.items()}


def _without_width(form: str) -> str:
    return form.rstrip("0123456789.")


def _plain(series: pl.Series, stored: str) -> pl.Series:
    """Undoes how SPSS, Stata and SAS files store a column's values: blank text becomes null, and
    whole numbers such as 3.0 become integers. `stored` is the file's type for the column, by which
    single precision is kept."""
    if series.dtype == pl.String:
        return series.str.strip_chars().replace("", None)
    if not series.dtype.is_float():
        return series
    series = narrowed(series.fill_nan(None))
    return series.cast(pl.Float32) if stored == "float" and series.dtype.is_float() else series


def _timed(series: pl.Series, form: str, reader: str, request: Request) -> pl.Series:
    """Converts a numeric column to dates, times or durations if its display format `form` in the
    file says that it holds them. The column is returned unchanged otherwise, or if a value lies
    outside the calendar's range."""
    spss = reader in ("read_sav", "read_por")
    kinds = _SPSS_TIMES if spss else _SAS_TIMES
    kind = next((kind for kind in kinds if re.fullmatch(kind[0], _without_width(form))), None)
    if kind is None:
        return series
    _, dtype, unit = kind
    seconds = apply_missing(series, request.missing).cast(pl.Float64) * unit
    origin = datetime(1582, 10, 14) if spss else datetime(1960, 1, 1)
    first, last = ((end - origin).total_seconds() for end in (datetime.min, datetime.max))
    if not seconds.is_between(first, last - 1).all():
        return series
    elapsed = (seconds * 1e6).round().cast(pl.Int64)
    if dtype is not pl.Time:
        return (elapsed.cast(pl.Duration("us")) + origin).cast(dtype).alias(series.name)
    of_day = seconds.is_between(0, _DAY, closed="left").all()
    return (elapsed * 1000).cast(pl.Time) if of_day else elapsed.cast(pl.Duration("us"))


def _answers(
    labels: Mapping[Any, str], gone: Sequence[Mapping[str, Any]], text: bool
) -> dict[Any, str]:
    """Returns a column's value labels, as a mapping from code to label, without the codes that mean
    no answer.

    `gone` lists the missing codes as ranges from "lo" to "hi", and `text` says whether the column's
    codes are text.
    """
    ranges = [(span["lo"], span["hi"]) for span in gone if isinstance(span["lo"], str) == text]
    return {
        code.strip() if text else tidy(float(code)): label
        for code, label in labels.items()
        if isinstance(code, str) == text and code == code
        if not any(low <= code <= high for low, high in ranges)
    }


def _labelled(series: pl.Series, labels: Mapping[Any, str]) -> pl.Series:
    """Converts a coded column to an Enum of its labels, in the order of their codes.

    A measurement on which only a few codes have labels, such as 999 = Refused, stays as it is.
    """
    text = series.dtype == pl.String
    seen = set(map(tidy, series.unique().drop_nulls()))
    bare = seen - labels.keys()
    if len(labels) < 2 or len(bare) > MAX_UNLABELLED:
        return series
    between = all(min(labels) < code < max(labels) for code in bare)
    if not (text or between) and 2 * len(bare) >= len(seen):
        return series
    codes = sorted(seen | labels.keys())
    names = [labels.get(code, "").strip() or str(code) for code in codes]
    while len(repeats := Counter(names)) < len(names):
        names = [f"{n} ({c})" if repeats[n] > 1 else n for n, c in zip(names, codes, strict=True)]
    dtype = Scale(tuple(names), tuple(codes), ordered=not text).dtype
    known = pl.Series(codes, dtype=pl.String if text else pl.Float64)
    return series.cast(known.dtype).replace_strict(known, names, return_dtype=dtype)


def _spss_weight(path: Path, types: Mapping[str, str]) -> str | None:
    """Returns the name of the column by which an SPSS file's cases are weighted (WEIGHT BY), or
    None if there is none. pyreadstat does not report this column.

    The file's header gives the column's place among the variable records, of which a long string
    takes several.
    """
    with path.open("rb") as file:
        header = file.read(176)
        order = "<" if struct.unpack_from("<i", header, 64)[0] in (2, 3) else ">"
        numeric = 0
        width = None
        for _ in range(struct.unpack_from(f"{order}i", header, 76)[0]):
            record, width, has_label, missing = struct.unpack_from(f"{order}4i", file.read(32))
            if record != 2:
                return None
            length = struct.unpack(f"{order}i", file.read(4))[0] if has_label else 0
            file.seek(-(-length // 4) * 4 + 8 * abs(missing), 1)
            numeric += width == 0
    numbers = [name for name, kind in types.items() if kind != "string"]
    return numbers[numeric - 1] if width == 0 else None
