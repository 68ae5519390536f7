"""The bytes of a log file, unpacked, with limits and progress."""

import gzip
import io
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from engine_ext.core.errors import InvalidInput

BLOCK_BYTES = 2**18
MAX_TABLE_BYTES = 2**30
MAX_EXPANSION = 500  # real logs unpack to between 5 and 100 times their size
_ALWAYS_UNPACKED = 2**26


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, packed * MAX_EXPANSION):
        raise InvalidInput(
            f"It unpacks to more than {MAX_EXPANSION} times its size, which no real log does."
        )


def read_blocks(
    path: Path, progress: Callable[[float], None] | None = None
) -> Generator[bytes, None, None]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InvalidInput(f"It cannot be opened: {error.strerror}.") from None
    with file:
        size = path.stat().st_size  # 0 for a pipe, which has no position either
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
