"""Uploaded files, as the engine takes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from werkzeug.datastructures import FileStorage
from werkzeug.utils import secure_filename

Files = list[tuple[str, bytes]]  # names and contents


def contents(uploads: list[FileStorage]) -> Files:
    return [(file.filename or f"file {n}", file.read()) for n, file in enumerate(uploads, 1)]


@contextmanager
def saved(upload: FileStorage) -> Iterator[Path]:
    """The file keeps its name, made harmless, because error messages cite it."""
    with TemporaryDirectory(prefix="engine-ext-") as folder:
        path = Path(folder, secure_filename(upload.filename or "")[-100:] or "upload")
        upload.save(path)
        yield path
