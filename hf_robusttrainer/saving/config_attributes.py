"""The attributes of a model's config that describe one training run, and that further training invalidates."""

from typing import Any

RUN_ATTRIBUTES = (
    "decision_thresholds",
    "confidence_thresholds",
    "target_precision",
    "training_data",
    "truncated_fraction",
)


def remove_run_attributes(config: Any) -> None:
    """Remove `RUN_ATTRIBUTES` from `config`, which may be `None`, before its model is trained further."""
    for name in RUN_ATTRIBUTES:
        if hasattr(config, name):
            delattr(config, name)
