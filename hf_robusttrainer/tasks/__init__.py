"""One package for each task type, and the registry through which all other code finds them."""

from typing import Any, TypeVar

import pandas as pd
from torch import nn

from .base.file_column import FileColumn
from .base.label_table import LabelTable
from .base.scoring import Scorer
from .base.task import LabelColumn, Task, TrialBatch, WeightedTargets
from .multi_label.task import MultiLabelTask
from .regression.task import RegressionTask
from .single_label.task import SingleLabelTask
from .soft_labels.task import SoftLabelTask
from .tokens.task import TokenTask

__all__ = [
    "TASKS",
    "LabelColumn",
    "LabelTable",
    "Task",
    "TrialBatch",
    "WeightedTargets",
    "create_scorer",
    "detect_task",
    "find_file_column",
    "get_class_names",
    "get_file_column",
    "get_scorer_class",
    "get_task",
    "guess_task_name",
    "register_task",
    "validate_model_type",
]

TaskType = TypeVar("TaskType", bound=type[Task])

TASKS: dict[str, type[Task]] = {}
UNSUPPORTED_MODELS = {
    "multiple choice": ("ForMultipleChoice",),
    "question answering": ("QuestionAnswering",),
    "text generation": ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForSeq2SeqLM"),
    "masked language modelling": ("ForMaskedLM", "ForPreTraining"),
}


def register_task(task_class: TaskType) -> TaskType:
    """Add a task type. The trainer uses the most recently registered one whose `matches` accepts the data.

    Args:
        task_class (`type[Task]`): A subclass of [`Task`] with a new `name`.

    Returns:
        `type[Task]`: `task_class`, so that this function works as a decorator.

    Example:

    ```python
    @register_task
    class CountTask(RegressionTask):
        name = "count"

        @classmethod
        def matches(cls, trial):
            return trial.model_type == "PoissonRegressor"

        def compute_losses(self, logits, targets):
            return logits.exp() - targets * logits
    ```
    """
    if task_class.name in TASKS:
        raise ValueError(f"A task named {task_class.name!r} is already registered. Give {task_class} another `name`.")
    TASKS[task_class.name] = task_class
    return task_class


def get_task(name: str) -> type[Task]:
    """Return the registered task type `name`."""
    if name not in TASKS:
        raise ValueError(f"The task {name!r} is not registered. The registered tasks are {list(TASKS)}.")
    return TASKS[name]


def get_file_column(name: str) -> FileColumn:
    """Return the component that reads the labels of the task type `name` from a table."""
    if (file_column := get_task(name).file_column) is None:
        raise ValueError(f"The labels of the task {name!r} cannot be read from a table's column.")
    return file_column


def find_file_column(labels: pd.Series) -> FileColumn:
    """Return the `FileColumn` that parsed `labels`, which their dtype identifies."""
    columns = (task_class.file_column for task_class in TASKS.values())
    return next(column for column in columns if column and isinstance(labels.dtype, column.dtype_class))


def get_class_names(rows: pd.DataFrame) -> list[str]:
    """Return the names of the model's outputs for the column `label` of `rows`."""
    return find_file_column(rows["label"]).get_class_names(rows["label"])


def get_scorer_class(name: str) -> type[Scorer]:
    """Return the component that evaluates a model of the task type `name`."""
    if (scorer_class := get_task(name).scorer_class) is None:
        raise ValueError(f"The command cannot evaluate models of the task {name!r}.")
    return scorer_class


def create_scorer(config: Any) -> Scorer:
    """Create the scorer for a Transformers model's `config`."""
    return get_scorer_class(_get_config_task_name(config))(config)


def _get_config_task_name(config: Any) -> str:
    """As in Transformers, `num_labels` decides if `problem_type` is not set."""
    if problem_type := getattr(config, "problem_type", None):
        return next(name for name, task_class in TASKS.items() if task_class.problem_type == problem_type)
    return RegressionTask.name if getattr(config, "num_labels", None) == 1 else SingleLabelTask.name


def detect_task(trial: TrialBatch) -> Task:
    """Return an instance of the task type that matches `trial`."""
    for task_class in reversed(TASKS.values()):
        if task_class.matches(trial):
            return task_class()
    if not trial.has_label_per_logit:
        raise ValueError(
            f"Each row has labels of shape {tuple(trial.labels.shape[1:])} and dtype {trial.labels.dtype}, and logits "
            f"of shape {tuple(trial.logits.shape[1:])}. Give a class id for each row or token, or a float for each "
            "logit. For an ordinal loss on class ids, give cumulative binary targets or use Trainer."
        )
    raise ValueError(
        "The loss reads the logits neither as log odds nor as the numbers to predict. Have the last linear layer give "
        "one of those. For a pairwise, ranking or other loss, use Trainer."
    )


def guess_task_name(model: nn.Module) -> str:
    """Return the task that a model's config implies, for the steps that come before any batch exists."""
    if "TokenClassification" in type(model).__name__:
        return TokenTask.name
    return _get_config_task_name(getattr(model, "config", None))


def validate_model_type(model: nn.Module) -> None:
    """Refuse a model for an unsupported task by its class name. Only the outermost model counts."""
    outermost = model.get_base_model() if hasattr(model, "peft_config") and hasattr(model, "get_base_model") else model  # type: ignore[operator]
    name = type(getattr(outermost, "_orig_mod", outermost)).__name__
    for task_name, substrings in UNSUPPORTED_MODELS.items():
        if any(substring in name for substring in substrings):
            raise ValueError(
                f"{name} is a model for {task_name}. RobustTrainer is for classifying rows or tokens, and for "
                "regression. Use Trainer."
            )


for _task_class in (RegressionTask, MultiLabelTask, SingleLabelTask, SoftLabelTask, TokenTask):
    register_task(_task_class)
