"""Replacing a saved model: which files are deleted with the old one, and which stay."""

import filecmp
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..files import explain_full_disk
from .directories import ADAPTER_WEIGHTS, FULL_WEIGHTS, WEIGHTS, glob_files
from .overrides import omit_hub_token, override_attribute
from .private_files import move_private_files, move_unencrypted_states
from .swap import NEW, create_staging_directory, swap_staged_files

if TYPE_CHECKING:
    from transformers import Trainer

CARD_FILE = "README.md"
RESULT_FILES = (
    *(f"{split}_results.json" for split in ("all", "eval", "predict", "test", "train")),
    "split_results.csv",
    "trainer_state.json",
)
# A loader would prefer these to a new model's files, or combine them with those.
TOKENIZER_FILES = ("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
NETWORK_FILES = (*FULL_WEIGHTS, *ADAPTER_WEIGHTS, "adapter_config.json")


def find_older_files(directory: Path, timestamp: float, *patterns: str) -> list[Path]:
    """Return the files in `directory` that match `patterns` and were last modified before `timestamp`."""
    return [path for path in glob_files(directory, *patterns) if path.stat().st_mtime < timestamp]


def _has_identical_file(directory: Path, path: Path) -> bool:
    return (directory / path.name).is_file() and filecmp.cmp(path, directory / path.name, shallow=False)


def _find_obsolete_files(directory: Path, staging_directory: Path, start_time: float) -> list[Path]:
    if not glob_files(directory, *WEIGHTS):
        return []
    obsolete = []
    # An adapter does not replace full weights, since they may be its base model.
    if glob_files(staging_directory, *FULL_WEIGHTS):
        obsolete += glob_files(directory, *NETWORK_FILES)
    if (staging_directory / "tokenizer_config.json").exists():
        obsolete += glob_files(directory, *TOKENIZER_FILES)
    if not all(_has_identical_file(directory, path) for path in glob_files(staging_directory, "config.json", *WEIGHTS)):
        obsolete += find_older_files(directory, start_time, *RESULT_FILES)
    return obsolete


@contextmanager
def replace_model(directory: Path, should_save: bool, start_time: float) -> Iterator[Path]:
    """Yield a staging directory, whose model replaces the one in `directory` if the block ends without an error.

    Args:
        directory (`Path`): The model's directory. Files that belong to no model stay.
        should_save (`bool`): Whether this process writes files.
        start_time (`float`): When work on the new model began. Older metrics are deleted with the old model.
    """
    if not should_save:
        yield directory / NEW
        return
    with explain_full_disk(directory), create_staging_directory(directory) as staging_directory:
        # PEFT edits the card that it finds.
        for card in glob_files(directory, CARD_FILE):
            shutil.copyfile(card, staging_directory / CARD_FILE)
        yield staging_directory
        move_private_files(directory)
        move_unencrypted_states(directory)
        obsolete = _find_obsolete_files(directory, staging_directory, start_time)
        swap_staged_files(directory, {path.relative_to(directory) for path in obsolete})


def save_with_card(trainer: "Trainer", write_scores: Callable[[Path], None] | None = None) -> None:
    """Atomically replace the model in `output_dir`, its card and its metrics. Nothing is pushed.

    Args:
        trainer (`Trainer`): A `RobustTrainer` or a plain `Trainer`.
        write_scores (`Callable`, *optional*): Writes the model's metrics into the directory that it is given.
    """
    args, output_directory = trainer.args, Path(trainer.args.output_dir)
    model_name = (args.hub_model_id or output_directory.resolve().name).split("/")[-1]
    with replace_model(output_directory, args.should_save, time.time()) as staging_directory, omit_hub_token(args):
        trainer.save_model(str(staging_directory), _internal_call=True)
        # Trainer writes cards and metrics only to `output_dir`.
        with override_attribute(args, "output_dir", str(staging_directory)):
            trainer.create_model_card(model_name=model_name)
            if write_scores and args.should_save:
                write_scores(staging_directory)
