"""Uploaded files, for readers that take a path."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from werkzeug.datastructures import FileStorage
from werkzeug.utils import secure_filename


@contextmanager
def saved(upload: FileStorage) -> Iterator[Path]:
    """The file keeps its name, made harmless, because error messages cite it."""
    with TemporaryDirectory(prefix="engine-ext-") as folder:
        path = Path(folder, secure_filename(upload.filename or "")[-100:] or "upload")
        upload.save(path)
        yield path
