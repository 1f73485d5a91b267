"""From a file's bytes to Unicode."""

import codecs

from unioda.errors import InputError

_CANDIDATES = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp874", "cp932", "cp949"]
_CANDIDATES += ["gb18030", "big5hkscs", *(f"cp{number}" for number in range(1250, 1259))]
"""Unicode, and the code pages in which Excel saves text."""


def codec_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except (LookupError, TypeError, ValueError):
        raise InputError(f"encoding={encoding!r} is not known. Use a name like 'cp1251'.") from None


def decode(content: bytes, encoding: str | None = None) -> tuple[str, tuple[str, ...]]:
    """The text, and a note if its code page had to be guessed."""
    notes: tuple[str, ...] = ()
    if encoding is None:
        import chardet

        guess = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_CANDIDATES)
        if (encoding := guess["encoding"]) is None:
            raise InputError(
                "This does not look like text. If it is, name its encoding=; otherwise give the "
                "file its usual extension, such as .xlsx, .sav or .parquet."
            )
        if not codec_name(encoding).startswith("utf"):
            notes = (
                f"The encoding was guessed to be {encoding}. If names look wrong, name it: "
                'encoding="cp1252" suits Western European text.',
            )
    try:
        return content.decode(codec_name(encoding)).removeprefix("\ufeff"), notes
    except (UnicodeError, LookupError):
        raise InputError(f"The text is not {encoding}. Name the right encoding=.") from None
