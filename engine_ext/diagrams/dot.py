"""The one way to Graphviz, which aborts the process if two threads use it at once."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from engine_ext.core.errors import EngineError

_IN_USE = threading.Lock()


@contextmanager
def graphviz(**settings: Any) -> Iterator[Any]:
    """Yields a `pygraphviz.AGraph`. Keep nothing of it but plain values."""
    try:
        import pygraphviz
    except ImportError as error:
        raise EngineError(f"Laying out a diagram needs pygraphviz, which failed: {error}") from None
    with _IN_USE, closing(pygraphviz.AGraph(**settings)) as graph:
        yield graph
