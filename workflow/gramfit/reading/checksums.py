"""SHA-256 checksums of source files."""

import hashlib
from pathlib import Path

from gramfit.errors import DataError

# Size, modification time, status-change time and inode. `cp -p` can keep only the first two.
FileStamp = list[int]
_BUFFER_BYTES = 2 << 20


def get_file_stamp(path: Path) -> FileStamp | None:
    """Return metadata that changes whenever `path` is written, or None if it is not a file."""
    try:
        status = path.stat()
    except OSError:
        return None
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return stamp if path.is_file() else None


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 hex digest of `path`.

    The buffer is larger than `hashlib.file_digest`'s, as each read waits for the parser threads.
    """
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_BUFFER_BYTES))
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


def verify_checksum(name: str, actual: str, expected: str | None) -> None:
    """Raise `DataError` if `expected` is set and differs from `actual`."""
    if expected and actual != expected.lower():
        raise DataError(f"{name} has the checksum {actual}, but `sha256` expects {expected}")
