"""Training. Importing this package is light; `train` itself needs the extra `train`."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from importlib.util import find_spec

from engine_ext.core.errors import EngineError
from engine_ext.core.events import Trace
from engine_ext.prediction.model import Model
from engine_ext.prediction.training.dataset import check_variable_names, prepare
from engine_ext.prediction.training.settings import Settings
from engine_ext.prediction.violation import Violation

__all__ = ["Settings", "require_torch", "train"]


def require_torch() -> None:
    if missing := [name for name in ("torch", "onnx") if find_spec(name) is None]:
        raise EngineError(
            f"Training needs {' and '.join(missing)}. Install the extra: "
            "pip install 'engine-ext[train]'"
        )


def train(
    traces: Iterable[Trace],
    violation: Violation | str | None = None,
    settings: Settings | None = None,
    *,
    exclude: Collection[str] = (),
    now: datetime | None = None,
    check_names: bool = True,
    progress: Callable[[float], None] | None = None,
) -> Model:
    """Trains an ensemble on past cases, running ones included.

    Without a violation it chooses one, which the card names. `exclude` holds the ids of cases whose
    outcome an adaptation may have changed; a case that is given twice weighs double. `now` is when
    the cases were read; by default, the time of their last event. A case that is still open then is
    known to last at least so long, and has violated if its deadline has passed. Without
    `check_names`, the settings may ignore or keep a variable that no case has.
    """
    require_torch()
    settings = settings or Settings()
    parsed = Violation.parse(violation) if isinstance(violation, str) else violation
    traces = list(traces)
    if check_names:
        check_variable_names(traces, settings)
    dataset = prepare(traces, parsed, settings, exclude, now)

    from engine_ext.prediction.training.building import build, threads_for

    with threads_for(settings.members):
        return build(dataset, settings, violation is None, progress or (lambda share: None))
