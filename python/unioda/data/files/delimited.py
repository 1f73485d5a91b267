"""Reads CSV, TSV and similar text. A file is brought to standard form, which polars then splits."""

import codecs
import csv
import gzip
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from unioda.data.files.cells import NO_VALUE, Notation, typed
from unioda.data.files.encoding import decode
from unioda.data.files.layout import SAMPLE_ROWS, Request, find_layout, typed_frame
from unioda.data.provenance import Codebook
from unioda.errors import InputError

BLOCK_BYTES = 2**18
HEAD_LINES = 64
SAMPLE_CELLS = 20_000
_SEPARATORS = "\t;|,"


def read_delimited(request: Request) -> pl.DataFrame:
    path = request.path
    notes: tuple[str, ...] = ()
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        in_place = path.is_file() and path.suffix.lower() != ".gz"
        source: IO[bytes] = file if in_place else io.BytesIO(file.read())  # type: ignore[assignment]
        if request.encoding or not _is_utf8(source):
            source.seek(0)
            text, notes = decode(source.read(), request.encoding)
            source = io.BytesIO(text.encode(errors="replace"))
        return Codebook(notes=notes).attach(_read_table(source, request))


def _read_table(source: IO[bytes], request: Request) -> pl.DataFrame:
    """Reads delimited UTF-8 text as a frame. The separator, the header row and the way that numbers
    are written are inferred from the first lines."""
    head = next(_blocks(source), b"").decode("utf-8-sig")
    head += b"".join(itertools.islice(source, HEAD_LINES)).decode()
    hint = re.match(rf'"?sep=([{_SEPARATORS}])"?[\r\n]', head)
    separator = hint[1] if hint else _find_separator(head, request.path.name)
    records = _sample(head, separator)
    rows = [[] if hint and line == 1 else row for line, row in records]
    # R's quotes tell its row names from a stray separator in every row.
    line = head.rstrip().rpartition("\n")[2]
    filled = line.endswith('""') or any(row[-1] for row in rows[1:] if row)
    numbered = re.match(rf'"[0-9]+"(.*")?[{separator}][-0-9]', line)
    named = numbered or (filled and (separator != "," or line.startswith('"')))
    layout = find_layout(rows, request, row_names=bool(named))
    above = records[layout.start - 1][0]
    width = len(layout.names)
    if separator == " " or not _is_standard(source, separator):
        source = _standardised(source, separator, above, width)
        above = 1

    cells = list(itertools.chain(*rows[layout.start :]))
    notation = Notation.of(cells, separator, request.decimal)
    # polars is faster if it parses plain numbers as it splits. They come out as `typed` has them.
    columns = zip(layout.names, itertools.zip_longest(*rows[layout.start :]), strict=False)
    types = [pl.String if name in request.text else notation.plain_type(c) for name, c in columns]

    def split(places: list[int], as_text: bool) -> pl.DataFrame:
        source.seek(0)
        # When it skips columns, polars does not notice a row with too many cells. Spare ones do.
        schema = dict.fromkeys(map(str, range(width + 2)), pl.String)
        scan = pl.scan_csv(
            source,
            has_header=False,
            separator=separator,
            skip_lines=above,
            schema=schema if as_text else schema | dict(zip(schema, types, strict=False)),
            null_values=None if as_text else sorted(set(NO_VALUE[1:]) & set(cells)) or None,
            missing_columns="insert",
            truncate_ragged_lines=True,
            raise_if_empty=False,
        )
        spare = pl.any_horizontal(pl.nth(width, width + 1).is_not_null())
        try:
            frame = scan.select(pl.nth(places), spare=spare).collect()
        except pl.exceptions.ComputeError:
            if as_text:
                raise
            return split(places, True)
        if frame.drop_in_place("spare").any():
            _standardised(source, separator, above, width)  # This names the line.
        return frame.fill_nan(None)

    return typed_frame(
        split, lambda cells, _, codes: typed(cells, notation, codes), layout, request
    )


def _blocks(source: IO[bytes]) -> Iterator[bytes]:
    """Yields the whole source from its start, in pieces that each end with a whole line."""
    source.seek(0)
    return iter(lambda: source.read(BLOCK_BYTES) + source.readline(), b"")


def _is_utf8(source: IO[bytes]) -> bool:
    try:
        return all(b"\0" not in b and (b.isascii() or b.decode()) for b in _blocks(source))
    except UnicodeError:
        return False


def _is_standard(source: IO[bytes], separator: str) -> bool:
    """Tells whether quotes enclose whole cells and lines end in a line feed, as polars requires."""
    quotes = 0
    beside = np.zeros(256, np.bool_)
    beside[list(f'{separator}"\r\n'.encode())] = True
    for number, block in enumerate(_blocks(source)):
        # polars takes a file that starts like this for compressed.
        if not number and (block.startswith((b"x^", b"x\xda")) or re.search(b"\r[^\r\n]", block)):
            return False
        if b'"' in block:
            letters = np.frombuffer(b"\n%b\n" % block.removeprefix(codecs.BOM_UTF8), np.uint8)
            places = np.flatnonzero(letters == ord('"'))
            opening = places[quotes % 2 :: 2]
            closing = places[1 - quotes % 2 :: 2]
            if not (beside[letters[opening - 1]].all() and beside[letters[closing + 1]].all()):
                return False
            quotes += len(places)
    return quotes % 2 == 0


def _standardised(source: IO[bytes], separator: str, above: int, width: int) -> IO[bytes]:
    """Rewrites the data as standard CSV, with one blank line in place of the `above` lines of
    header.

    A row with more cells than the header's `width` is refused by its line number.
    """
    source.seek(0)
    # Padding after a closing quote is harmless, unlike a quote that is never closed.
    text = re.sub(rf'" +(?=[{separator.strip(" ")}\r\n])', '"', source.read().decode("utf-8-sig"))
    writer = csv.writer(lines := io.StringIO(), delimiter=separator)
    writer.writerow([])
    for line, row in _records(text, separator, strict=True):
        if line > above:
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"Line {line:,} has {len(row):,} cells, but the header names {width:,}. "
                    f"Name every column, and quote any text that holds {separator!r}."
                )
            writer.writerow(row[:width])
    return io.BytesIO(lines.getvalue().encode())


def _records(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Splits text into rows of cells, and yields each with the number of its last line."""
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
    """Splits `head`, the start of a file, into rows of cells, and returns the first rows, each with
    its line number. Fewer rows are taken if they are wide."""
    records = []
    cells = 0
    for record in itertools.islice(_records(head, separator), SAMPLE_ROWS):
        records.append(record)
        cells += len(record[1])
        if cells > SAMPLE_CELLS and len(records) > 12:
            break
    return records


def _find_separator(head: str, name: str) -> str:
    if _agreement(head, best := max(_SEPARATORS, key=lambda mark: _agreement(head, mark))):
        return best
    return " " if re.search(r"(?i)\.(txt|dat)(\.gz)?$", name) and _agreement(head, " ") else ","


def _agreement(head: str, separator: str) -> int:
    """Measures how well a candidate `separator` suits `head`, the start of a file. Returns the
    number of sampled rows that the separator splits into the most usual number of cells.

    The count is 0 if the separator leaves most rows whole.
    """
    if separator not in head:
        return 0
    try:
        widths = Counter(len(row) for _, row in _sample(head, separator) if row)
    except InputError:
        return 0
    return 0 if widths.pop(1, 0) > widths.total() else max(widths.values(), default=0)
