"""Uploaded files, as the engine takes them."""

from werkzeug.datastructures import FileStorage
from werkzeug.utils import secure_filename

from engine_ext.logs import Upload

Files = list[tuple[str, bytes]]  # names and contents


def contents(uploads: list[FileStorage]) -> Files:
    return [(file.filename or f"file {n}", file.read()) for n, file in enumerate(uploads, 1)]


def as_log(upload: FileStorage) -> Upload:
    """The file keeps its name, made harmless, because error messages cite it."""
    return Upload(secure_filename(upload.filename or "")[-100:] or "upload", upload.stream)
