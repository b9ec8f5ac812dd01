"""How a model adds a loss of its own. Outside `collect_losses`, a recorded loss is dropped."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from dcgcn_preprocess.base.errors import InputError

ONE_FOR_EACH = 'Give a loss for each question, as reduction="none" does'  # the start of several remedies
# The dict of the innermost `collect_losses`, or None outside any.
_collected: ContextVar[dict[str, Tensor] | None] = ContextVar("losses", default=None)


def record_loss(name: str, value: Tensor) -> None:
    """Add a loss of your own, from inside `forward`. It is trained on, and `metrics.jsonl` shows it as
    `name`.

    `value` is either a loss for each question, `[questions]`, or one number, such as a penalty on the
    weights. With static shapes, one number costs a second forward pass. Values of the same name add up, and
    evaluation ignores them.
    """
    if not (isinstance(name, str) and name):
        raise InputError("record_loss", "needs a name first", 'Write record_loss("my_loss", value).')
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        found = f"a tensor of {value.dtype}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        remedy = "Give a tensor of floats that still has its gradient, so without .item()."
        raise InputError(f"record_loss({name!r})", f"got {found}", remedy)
    losses = _collected.get()
    if losses is None:
        return
    earlier = losses.get(name)
    if value.dim() > 1 or (earlier is not None and earlier.shape != value.shape):
        before = "" if earlier is None else f", after {list(earlier.shape)} under that name"
        raise wrong_shape(name, value, before)
    losses[name] = value if earlier is None else earlier + value


def wrong_shape(name: str, value: Tensor, context: str) -> InputError:
    """The error for a recorded loss of the wrong shape. `context` continues the sentence that names it."""
    problem = f"got shape {list(value.shape)}{context}"
    return InputError(f"record_loss({name!r})", problem, f"{ONE_FOR_EACH}, or their mean.")


@contextmanager
def collect_losses() -> Iterator[dict[str, Tensor]]:
    """In a training loop of your own, write `with collect_losses() as losses:` around the forward pass.
    `losses` is then a dict of what the model gave to `record_loss`.
    """
    losses: dict[str, Tensor] = {}
    token = _collected.set(losses)
    try:
        yield losses
    finally:
        _collected.reset(token)
