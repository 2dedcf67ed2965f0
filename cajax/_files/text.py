"""Reading a file's text."""

from pathlib import Path

from cajax._base.errors import InputError
from cajax._base.types import FilePath

MAX_BYTES = 50_000_000


def read_text(path: FilePath) -> str:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (from a spreadsheet, as CSV UTF-8)") from None
