"""CSV, TSV and their kin. polars reads large regular files, and the csv module all others."""

import codecs
import csv
import gzip
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from unioda.data.files.cells import NO_VALUE, blank_rows, decimal_marks
from unioda.data.files.layout import (
    SAMPLE_ROWS,
    Layout,
    Request,
    find_layout,
    finish,
    wanted_columns,
)
from unioda.errors import InputError

HEAD_BYTES = 2**18
HEAD_LINES = 64
SAMPLE_CELLS = 20_000
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = "\t;|,"
_OVERFLOW = "\0overflow"
_WHOLE = re.compile(r"(?:-?[0-9]{1,18}\0)+")
_REAL = re.compile(r"(?:-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?\0)+")


class _Dialect(NamedTuple):
    separator: str
    decimal: str | None
    layout: Layout
    lines_above: int
    """Lines of the file before the first row of data."""
    sample: list[list[str]]
    """The first rows of data."""
    regular: bool
    """False for what polars cannot split: runs of spaces, and old Mac line ends."""


def read_delimited(request: Request) -> pl.DataFrame:
    opener = gzip.open if request.path.suffix.lower() == ".gz" else open
    with opener(request.path, "rb") as file:
        content = file.read(HEAD_BYTES)
        while content.count(b"\n") < HEAD_LINES and (more := file.read(len(content))):
            content += more
        if file.peek(1) and request.path.is_file():
            head = content[: content.rfind(b"\n") + 1]
            if _encoding(head, request) in ("ascii", "utf-8", "utf-8-sig"):
                dialect = _sniff(head.decode("utf-8-sig", "replace"), request)
                if (frame := _read_regular(request.path.resolve(), dialect, request)) is not None:
                    return frame
        content += file.read()
    text = decode(content, request)
    dialect = _sniff(text, request)
    if len(content) > HEAD_BYTES:
        frame = _read_regular(text.encode(errors="replace"), dialect, request)
        if frame is not None:
            return frame
    return _read_irregular(text, dialect, request)


def _encoding(content: bytes, request: Request) -> str:
    name = request.encoding
    if name is None:
        import chardet

        found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
        if (name := found["encoding"]) is None:
            raise InputError(
                "This does not look like text. If it is, name its encoding=; otherwise give the "
                "file its usual extension, such as .xlsx, .sav or .parquet."
            )
    try:
        return codecs.lookup(name).name
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding={name!r} is not known. Use a name such as 'cp1251'.") from None


def decode(content: bytes, request: Request) -> str:
    encoding = _encoding(content, request)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise InputError(f"The text is not {encoding}. Name the right encoding=.") from None


def _records(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of the line on which it ends."""
    if strict:
        # Padding after a closing quote is harmless, unlike a quote that is never closed.
        text = re.sub(rf'" +(?=[{separator.strip(" ")}\r\n])', '"', text)
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    ended = 0
    try:
        for row in reader:
            yield (ended := reader.line_num), row
    except csv.Error as error:
        raise InputError(
            f"The row that starts on line {ended + 1:,} cannot be split into cells ({error}). "
            "Look for a quotation mark without its partner."
        ) from None


def _sample(head: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows, and fewer of them if they are very wide."""
    records, cells = [], 0
    for record in itertools.islice(_records(head, separator), SAMPLE_ROWS):
        records.append(record)
        cells += len(record[1])
        if cells > SAMPLE_CELLS and len(records) > 12:
            break
    return records


def _sniff(text: str, request: Request) -> _Dialect:
    long_rows = text.count("\n", 0, HEAD_BYTES) < HEAD_LINES
    head = text[: HEAD_BYTES * (HEAD_LINES if long_rows else 1)]
    hint = re.match(rf'"?sep=([{_SEPARATORS}])"?[\r\n]', head)
    separator = hint[1] if hint else _find_separator(head, request.path)
    records = _sample(head, separator)
    rows = [row for _, row in records]
    if hint:
        rows[0] = []
    layout = find_layout(rows, request)
    sample = rows[layout.start :]
    cells = list(itertools.chain.from_iterable(sample))
    marks = decimal_marks(cells)
    if not marks and separator != ";" and not any("," in cell for cell in cells):
        marks = {"."}
    decimal = request.decimal or (marks.pop() if len(marks) == 1 else None)
    if separator == "," and decimal is None:
        decimal = "."
    regular = separator != " " and not re.search("\r[^\n]", head)
    return _Dialect(separator, decimal, layout, records[layout.start - 1][0], sample, regular)


def _find_separator(head: str, path: Path) -> str:
    """The one that splits most rows into the same number of cells."""

    def agreement(separator: str) -> float:
        if separator not in head:
            return 0
        try:
            widths = Counter(len(row) for _, row in _sample(head, separator) if row)
        except InputError:
            return 0
        if widths.pop(1, 0) > widths.total():
            return 0
        return max(widths.values(), default=0)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    return " " if path.suffix.lower() in (".txt", ".dat") and agreement(" ") else ","


def _as_text(rows: list[list[str]], names: list[str]) -> pl.DataFrame:
    columns = itertools.chain(itertools.zip_longest(*rows), itertools.repeat([None] * len(rows)))
    return pl.DataFrame(
        [pl.Series(name, cells, pl.String) for name, cells in zip(names, columns, strict=False)]
    )


def _read_irregular(text: str, dialect: _Dialect, request: Request) -> pl.DataFrame:
    layout, rows = dialect.layout, []
    width = len(layout.names)
    for line, row in _records(text, dialect.separator, strict=True):
        if line > dialect.lines_above:
            if len(row) > width and any(map(str.strip, row[width:])):
                raise InputError(
                    f"Line {line:,} has {len(row):,} cells, but the header names {width:,}. "
                    f"Name every column, and quote any text that holds {dialect.separator!r}."
                )
            rows.append(row)
    return finish(_as_text(rows, layout.names), layout, request, dialect.decimal)


def _read_regular(source: Path | bytes, dialect: _Dialect, request: Request) -> pl.DataFrame | None:
    """Reads with the types of the first rows, or failing that as text. None if polars cannot."""
    if not dialect.regular:
        return None
    layout = dialect.layout
    # The first column is where a row of totals shows itself.
    needed = list(dict.fromkeys([layout.names[0], *wanted_columns(layout, request)]))
    columns = itertools.zip_longest(*dialect.sample[:-1], fillvalue="")
    sample = {
        name: cells
        for name, cells in zip(layout.names, columns, strict=False)
        if name not in request.text
    }
    types = {name: _plain_type(sample.get(name, ()), dialect.decimal) for name in needed}
    # Each spelling of NA slows the parser, so those in the first rows get the first try.
    spellings = NO_VALUE[1:]
    seen = sorted(set(spellings).intersection(itertools.chain.from_iterable(dialect.sample)))
    frame = _parse(source, dialect, types, seen or None)
    if frame is None:
        frame = _parse(source, dialect, types, spellings)
    # A row with nothing in these columns may be a case or a blank line: only its text can tell.
    if frame is None or blank_rows(frame) is not None:
        frame = _parse(source, dialect, dict.fromkeys(layout.names, pl.String()), None)
    return None if frame is None else finish(frame, layout, request, dialect.decimal)


def _plain_type(cells: Sequence[str], decimal: str | None) -> pl.DataType:
    """The numeric type in which polars can parse these cells unaided, or else text."""
    values = "\0".join(set(cells).difference(NO_VALUE)) + "\0"
    if _WHOLE.fullmatch(values):
        return pl.Int64()
    return pl.Float64() if decimal == "." and _REAL.fullmatch(values) else pl.String()


def _parse(
    source: Path | bytes, dialect: _Dialect, types: dict[str, pl.DataType], nulls: list[str] | None
) -> pl.DataFrame | None:
    # When it skips columns, polars does not notice a row with too many cells. One more column does.
    schema = {name: types.get(name, pl.String()) for name in [*dialect.layout.names, _OVERFLOW]}
    try:
        scan = pl.scan_csv(
            source,
            has_header=False,
            separator=dialect.separator,
            skip_lines=dialect.lines_above,
            schema=schema,
            null_values=nulls,
            missing_columns="insert",
            glob=False,
        )
        frame = scan.select(pl.selectors.by_name(*types, _OVERFLOW)).collect()
    # polars panics on a file that is cut off just after an opening quote.
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    return frame.drop(_OVERFLOW) if frame[_OVERFLOW].null_count() == frame.height else None
