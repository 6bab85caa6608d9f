"""Writing a file so that a failure leaves the old one whole."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from capacity_reporter.exception import ConfigurationError

# How the name of a file starts while it is being written.
UNFINISHED = ".capacity-reporter-"


def write(
    path: Path,
    data: bytes,
    is_private: bool = False,
    remedy: str = "make room, or give another --output",
) -> None:
    """A new file is its owner's alone. An old one keeps its owner and mode, unless private."""
    try:
        # A device or a pipe cannot be replaced, nor can a file in someone else's directory.
        real = path.resolve()
        if path.exists() and not (path.is_file() and os.access(real.parent, os.W_OK)):
            if is_private and path.is_file():
                path.chmod(0o600)
            path.write_bytes(data)
        else:
            _replace(real, data, is_private)
    except OSError as error:
        raise ConfigurationError(f"cannot write {path} ({error.strerror}); {remedy}") from None


def _replace(path: Path, data: bytes, is_private: bool) -> None:
    new = path.with_name(f"{UNFINISHED}{secrets.token_hex(8)}")
    try:
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if path.exists() and not is_private:
                shutil.copymode(path, new)
                with contextlib.suppress(PermissionError):
                    os.chown(new, path.stat().st_uid, path.stat().st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
