"""Answers that are files."""

from collections.abc import Iterable

from flask import Response
from werkzeug.utils import secure_filename

XML = "application/xml"
SVG = "image/svg+xml"
ZIP = "application/zip"
CSV = "text/csv"


def download(name: str, media_type: str, content: str | bytes | Iterable[str]) -> Response:
    """An attachment, so that a browser never shows a user's file as a page of ours."""
    response = Response(content, mimetype=media_type)
    if isinstance(content, bytes):  # as it was uploaded, in the encoding that it declares itself
        response.content_type = media_type
    response.headers.set("Content-Disposition", "attachment", filename=secure_filename(name))
    return response
