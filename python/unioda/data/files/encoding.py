"""Decodes a file's bytes as text, in an encoding that is given or guessed."""

import codecs

from unioda.errors import InputError, option

_CANDIDATES = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp874", "cp932", "cp949"]
_CANDIDATES += ["gb18030", "big5hkscs", *(f"cp{number}" for number in range(1250, 1259))]
"""The encodings that a file may be guessed to have: Unicode, and those in which Excel saves."""


def codec_name(encoding: str) -> str:
    """Returns Python's standard name for an encoding, or refuses an unknown encoding."""
    try:
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        given = option("encoding", encoding, python=f"encoding={encoding!r}")
        raise InputError(f"{given} is not known. Use a name like 'cp1251'.") from None


def decode(content: bytes, encoding: str | None = None) -> tuple[str, tuple[str, ...]]:
    """Returns the bytes as text, with a note if their code page had to be guessed."""
    notes: tuple[str, ...] = ()
    if encoding is None:
        import chardet

        guess = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_CANDIDATES)
        if (encoding := guess["encoding"]) is None:
            raise InputError(
                f"This does not look like text. If it is, name its {option('encoding')}; "
                "otherwise give the file its usual extension, such as .xlsx, .sav or .parquet."
            )
        if not codec_name(encoding).startswith("utf"):
            notes = (
                f"The encoding was guessed to be {encoding}. If names look wrong, name it: "
                'encoding="cp1252" suits Western European text.',
            )
    try:
        return content.decode(codec_name(encoding)).removeprefix("\ufeff"), notes
    except (UnicodeError, LookupError):
        remedy = f"Name the right {option('encoding')}."
        raise InputError(f"The text is not {encoding}. {remedy}") from None
