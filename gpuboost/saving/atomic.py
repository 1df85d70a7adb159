"""Replaces a file so that it is whole at every moment, and survives a loss of power."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any


def replace_file(path: str | os.PathLike[str], parts: Iterable[Any]) -> None:
    """Follows a symbolic link, and keeps the mode of a file that is there."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{os.fspath(path)!r} is not a regular file, so it cannot be replaced.")
    # Not from tempfile, whose files ignore the umask.
    draft = target.parent / f".gpuboost-{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # some disks have no modes
                shutil.copymode(target, draft)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException as error:
        with suppress(OSError):  # it may never have been made
            draft.unlink()
        if isinstance(error, OSError) and error.filename:  # the draft means nothing to the user
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    with suppress(OSError):  # not every system can flush a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
