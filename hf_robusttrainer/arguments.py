"""Every option of `RobustTrainer`."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from transformers import TrainingArguments

# The registry of methods. A string is an import path, which is resolved on first use. See `register_method`.
METHODS: dict[str, str | Callable[..., Any]] = {
    "auto": "hf_robusttrainer.training.methods.auto:AutoMethod",
    "paper": "hf_robusttrainer.training.methods.paper:PaperMethod",
}
NAMED_BALANCES = {"auto": None, "balanced": 1.0, "data": 0.0}


def flag(default: Any, text: str, **metadata: Any) -> Any:
    """Declare a dataclass field that `HfArgumentParser` turns into a flag with the help `text`."""
    return field(default=default, metadata={"help": text, **metadata})


@dataclass
class RobustOptions:
    """The options that [`RobustTrainingArguments`] adds. With plain `TrainingArguments` they keep their defaults."""

    method: str = flag("auto", "How labels are scored: 'auto', 'paper' for ASE'22, or a registered name.")
    label_source_columns: list[str] | None = flag(None, "Further label columns: annotators, rules or models.")
    verified_column: str | None = flag(None, "A boolean column of the rows whose label a person has checked.")
    class_prior: str = flag(
        "auto",
        "'auto' balances the classes as far as accuracy and loss allow, 'balanced' fully, and 'data' not at all. "
        "A number from 0 to 1 lies between those two.",
    )
    select_clean: bool = flag(True, "Train on the selection. Off is the paper's noM: rows are only reported.")
    refit_head: bool = flag(True, "Refit the head: stage 2 and the warm start. Off is the paper's noC.")
    warm_start_head: bool = flag(True, "For 'auto': fit a pretrained model's head before the first step too.")
    fast_batches: bool = flag(True, "Trim padding, group rows by length and fetch whole batches.")
    contrastive_weight: float = flag(1.0, "For 'paper': the weight of the contrastive loss. 0 is the paper's noR.")
    selection_warmup: float | None = flag(None, "For 'paper': the fraction of the run before the first selection.")

    @property
    def balance(self) -> float | None:
        """From 0 for the training frequencies to 1 for equally likely classes, or `None` to select it."""
        if self.class_prior in NAMED_BALANCES:
            return NAMED_BALANCES[self.class_prior]
        is_number = str(self.class_prior).replace(".", "", 1).isdecimal()
        if not is_number or float(self.class_prior) > 1:
            raise ValueError(
                f"class_prior={self.class_prior!r} is not known. "
                f"Choose from {', '.join(NAMED_BALANCES)}, or a number from 0 to 1."
            )
        return float(self.class_prior)

    def validate_options(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"method={self.method!r} is not known. Choose from {', '.join(METHODS)}.")
        _ = self.balance
        if self.contrastive_weight < 0:
            raise ValueError(f"contrastive_weight={self.contrastive_weight} is negative. Use 0 to turn the loss off.")
        if not 0 <= (self.selection_warmup or 0) < 1:
            raise ValueError(
                f"selection_warmup={self.selection_warmup} must be a fraction of the run, from 0 to below 1."
            )

    @staticmethod
    def from_arguments(args: TrainingArguments) -> "RobustOptions":
        options = RobustOptions(
            **{f.name: getattr(args, f.name) for f in fields(RobustOptions) if f.name in vars(args)}
        )
        options.validate_options()
        return options


@dataclass
class RobustTrainingArguments(RobustOptions, TrainingArguments):
    """`TrainingArguments` with the options of [`RobustTrainer`]. No default of `TrainingArguments` is changed.

    Args:
        method (`str`, defaults to `"auto"`): How labels are scored: `"auto"`, `"paper"` for the ASE'22 algorithm, or
            the name of a registered method or detector.
        label_source_columns (`list[str]`, *optional*): Further columns of class ids, with `None` or -100 where the
            source abstains. The dataset then needs no label column of its own.
        verified_column (`str`, *optional*): A boolean column of the rows whose label a person has checked.
        class_prior (`str`, defaults to `"auto"`): How far stage 2 balances the classes: as far as accuracy and loss
            allow, fully with `"balanced"`, or not at all with `"data"`. A number from 0 to 1 lies between the two.
        select_clean (`bool`, defaults to `True`): Whether training follows the selection. Rows are reported either way.
        refit_head (`bool`, defaults to `True`): Whether the head is refitted, in stage 2 and in the warm start.
        warm_start_head (`bool`, defaults to `True`): For `"auto"`, fit a pretrained model's head before the first step.
        fast_batches (`bool`, defaults to `True`): Trim padding, group rows by length and fetch whole batches.
        contrastive_weight (`float`, defaults to 1): For `"paper"`, the weight of the prototypical contrastive loss.
        selection_warmup (`float`, *optional*): For `"paper"`, the fraction of the run before the first selection. The
            default is a tenth, and three epochs at most.

    Example:

    ```python
    args = RobustTrainingArguments("out", class_prior="balanced", label_source_columns=["annotator_2", "llm"])
    ```
    """

    def __post_init__(self) -> None:
        self.validate_options()
        super().__post_init__()
