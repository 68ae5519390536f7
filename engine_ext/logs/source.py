"""The bytes of a log file, unpacked, with limits and progress."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Literal

from engine_ext.core.errors import InvalidInput
from engine_ext.core.text import located

BLOCK_BYTES = 2**18
MAX_TABLE_BYTES = 2**30
MAX_EXPANSION = 500  # real logs unpack to between 5 and 100 times their size
_ALWAYS_UNPACKED = 2**26


@dataclass(frozen=True)
class Upload:
    """A log in an open temporary file. That has no path, so a killed process leaves no copy."""

    name: str  # for messages
    file: IO[bytes]

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        descriptor = self.file.fileno()
        self.file.flush()
        os.lseek(descriptor, 0, os.SEEK_SET)
        return open(descriptor, mode, closefd=False)


LogFile = str | os.PathLike[str] | Upload


def log_file(log: LogFile) -> Path | Upload:
    return log if isinstance(log, Upload) else Path(log)


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, packed * MAX_EXPANSION):
        raise InvalidInput(
            f"It unpacks to more than {MAX_EXPANSION} times its size, which no real log does."
        )


def read_blocks(
    log: LogFile, progress: Callable[[float], None] | None = None
) -> Generator[bytes, None, None]:
    try:
        file = log_file(log).open("rb")
    except OSError as error:
        raise InvalidInput(f"It cannot be opened: {error.strerror}.") from None
    with file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe, which has no position either
        stream: io.BufferedIOBase = file
        if file.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=file)
        unpacked = 0
        try:
            while block := stream.read(BLOCK_BYTES):
                unpacked += len(block)
                if size:
                    check_expansion(file.tell(), unpacked)
                    if progress:
                        progress(file.tell() / size)
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidInput(
                f"The gzip data is cut off or damaged after {unpacked:,} unpacked bytes: {error}."
            ) from None


def is_longer(log: LogFile, size: int) -> bool:
    """Unpacked. It reads no more than it must."""
    with located(log_file(log).name), closing(read_blocks(log)) as blocks:
        return any(read > size for read in accumulate(map(len, blocks)))


def read_whole(blocks: Iterator[bytes]) -> bytes:
    whole = io.BytesIO()
    for block in blocks:
        whole.write(block)
        check_table_size(whole.tell())
    return whole.getvalue()


def check_table_size(size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InvalidInput(
            f"A table may take up to {MAX_TABLE_BYTES >> 20} MB unpacked. "
            "Split it by case, or use XES, which has no such limit."
        )
