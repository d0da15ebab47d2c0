"""The command's uploads. Trainer's own would include every file in the output directory."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import upload_folder
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.utils import logging

from ..saving.directories import glob_files
from ..saving.model import CARD_FILE

logger = logging.get_logger(f"transformers.{__name__}")

SCORE_FILES = ("eval_results.json", "all_results.json")


class HubUploader(TrainerCallback):
    """Uploads the model's own files, and checkpoints if `--hub_strategy` asks for them."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        # The trainer leaves the token out of `args` while it trains, so that checkpoints do not hold it.
        self.token = trainer.args.hub_token
        # A missing login should end the run before the training.
        trainer.init_hf_repo()
        trainer.add_callback(self)

    def _upload(self, directory: Path, **options: Any) -> None:
        repo_id, revision = self.trainer.hub_model_id, self.trainer.args.hub_revision
        upload_folder(repo_id=repo_id, folder_path=directory, token=self.token, revision=revision, **options)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        name = f"checkpoint-{state.global_step}"
        path_in_repo = {"checkpoint": "last-checkpoint", "all_checkpoints": name}.get(args.hub_strategy.value)
        if path_in_repo and state.is_world_process_zero:
            try:
                self._upload(Path(args.output_dir, name), path_in_repo=path_in_repo, commit_message=f"Training, {name}")
            except Exception as error:
                logger.error(f"{name} could not be pushed ({error}). Training goes on.")

    def push_model(self, has_scores: bool) -> None:
        """Upload a fresh copy, since nothing distinguishes a model's files from the user's own beside them."""
        if not self.trainer.is_world_process_zero():
            return
        directory = Path(self.trainer.args.output_dir)
        with TemporaryDirectory(prefix="_push", dir=directory) as copy_directory:
            self.trainer.save_model(copy_directory, _internal_call=True)
            for path in glob_files(directory, CARD_FILE, *(SCORE_FILES if has_scores else ())):
                shutil.copy(path, copy_directory)
            self._upload(Path(copy_directory), ignore_patterns="_*", commit_message="End of training")
