"""Reading a file's bytes, and its text."""

from pathlib import Path

from cajax._base.errors import InputError
from cajax._base.types import FilePath

MAX_BYTES = 50_000_000
ENCODINGS = "utf-8", "windows-1252", "macintosh"  # any bytes are valid in the last, so no installed detector is asked


def read_bytes(path: FilePath) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: FilePath) -> str:
    """In the encoding of its byte-order mark, or else the first of `ENCODINGS` in which it is valid."""
    from bs4 import UnicodeDammit  # slow, and most programs read no file

    if not (content := read_bytes(path)):
        return ""
    text = UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")
