"""Change `Trainer` to `RobustTrainer` to train on mislabelled, imbalanced data and learn which labels are wrong.

The public names are imported on first access, so that code that only reads reports does not import Transformers.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

__version__ = "0.3.0"

__all__ = [
    "BiLSTMConfig",
    "BiLSTMForSequenceClassification",
    "Decisions",
    "FNNConfig",
    "FNNForTabularClassification",
    "LLMAnnotator",
    "LabelReport",
    "RobustTrainer",
    "RobustTrainingArguments",
    "add_annotations",
    "apply_decisions",
    "register_detector",
    "register_method",
    "register_task",
    "train_bilstm_tokenizer",
]

_MODULE_BY_NAME = {
    "BiLSTMConfig": ".models",
    "BiLSTMForSequenceClassification": ".models",
    "Decisions": ".annotations.decisions",
    "FNNConfig": ".models",
    "FNNForTabularClassification": ".models",
    "LLMAnnotator": ".annotations.llm.annotator",
    "LabelReport": ".review.report",
    "RobustTrainer": ".trainer",
    "RobustTrainingArguments": ".arguments",
    "add_annotations": ".annotations.sources",
    "apply_decisions": ".annotations.applying",
    "register_detector": ".training.methods",
    "register_method": ".training.methods",
    "register_task": ".tasks",
    "train_bilstm_tokenizer": ".models",
}

if TYPE_CHECKING:
    from .annotations.applying import apply_decisions
    from .annotations.decisions import Decisions
    from .annotations.llm.annotator import LLMAnnotator
    from .annotations.sources import add_annotations
    from .arguments import RobustTrainingArguments
    from .models import (
        BiLSTMConfig,
        BiLSTMForSequenceClassification,
        FNNConfig,
        FNNForTabularClassification,
        train_bilstm_tokenizer,
    )
    from .review.report import LabelReport
    from .tasks import register_task
    from .trainer import RobustTrainer
    from .training.methods import register_detector, register_method
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted([*globals(), *__all__])


def _register_models(transformers: ModuleType) -> None:
    """Register this package's models with the Auto classes."""
    import_module(".models", __name__)


# The hook runs immediately if Transformers is already imported, and otherwise at the end of its import.
register_post_import_hook(_register_models, "transformers")
