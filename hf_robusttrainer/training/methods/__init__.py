"""The training methods, and their registry."""

import pkgutil
from collections.abc import Callable

from ...arguments import METHODS
from ...detection import LabelIssueDetector
from ..setup import TrainingSetup
from .auto import AutoMethod
from .base import Method

MethodFactory = Callable[[TrainingSetup], Method]


def register_method(name: str, factory: MethodFactory) -> None:
    """Make `RobustTrainingArguments(method=name)` run a custom training method.

    Args:
        name (`str`): A name that is not registered yet.
        factory (`Callable`): A subclass of `Method`, or a function from a `TrainingSetup` to one.

    Example:

    ```python
    class SecondHalfMethod(AutoMethod):
        def get_targets(self, batch, logits):
            return super().get_targets(batch, logits) if self.detection_step else None


    register_method("second_half", SecondHalfMethod)
    ```
    """
    if name in METHODS:
        raise ValueError(f"A method named {name!r} is already registered. Choose another name.")
    METHODS[name] = factory


def register_detector(name: str, factory: Callable[[], LabelIssueDetector]) -> None:
    """Make `RobustTrainingArguments(method=name)` run `method="auto"` with a custom detector.

    Args:
        name (`str`): A name that is not registered yet.
        factory (`Callable`): Returns a new `LabelIssueDetector` for each run.

    Example:

    ```python
    class MarginDetector:
        def fit_predict(self, labels, signals):
            scores, candidates = signals[0].scores.mean(0), signals[0].candidates
            error_probability = (scores[:, 1] - scores[:, 0]).sigmoid()
            return LabelPosterior.from_scores(error_probability, candidates[:, 1], 1.0, labels)


    register_detector("margin", MarginDetector)
    ```
    """
    register_method(name, lambda setup: AutoMethod(setup, factory()))


def create_method(setup: TrainingSetup) -> Method:
    factory = METHODS[setup.context.options.method]
    return (pkgutil.resolve_name(factory) if isinstance(factory, str) else factory)(setup)
