"""A method's state in a checkpoint, and finding the last complete checkpoint."""

import json
import re
import zipfile
from functools import cached_property
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor
from transformers import TrainingArguments
from transformers.utils import logging

from ..files import STATE_FILE
from ..saving.digest import compute_input_digest
from ..saving.directories import find_state_file
from ..saving.runs import is_of_earlier_run
from ..saving.state_file import DamagedStateError, KeyMaterial, read_header, read_state, write_state
from .methods.base import Method
from .migration import migrate_state

logger = logging.get_logger(f"transformers.{__name__}")


class Checkpointer:
    """Saves and restores the state of `method`, encrypted under a key that is derived from all training inputs."""

    def __init__(self, method: Method) -> None:
        self.method, self.args = method, method.context.args
        if self.args.save_strategy != "no" and self.args.should_save:
            # A dataset with `set_epoch` has other inputs later.
            _ = self.key_material

    @cached_property
    def key_material(self) -> KeyMaterial:
        return KeyMaterial(compute_input_digest(self.method.setup.dataset.source))

    def save(self, directory: Path) -> None:
        """Every process must call this."""
        state = self.method.state_dict()
        if self.args.should_save:
            header = {"method": self.method.options.method, "processes": self.args.world_size}
            write_state(
                directory / STATE_FILE,
                header,
                state | {"fingerprint": self.method.setup.fingerprint},
                self.key_material,
            )

    def restore(self, directory: Path) -> None:
        method, path = self.method, find_state_file(directory)
        if path is None:
            logger.warning(
                f"{directory} holds no label scores, so the labels are scored again, without the model's training "
                "logits. A run from the start would find more of the wrong ones."
            )
            return
        header, state = read_state(path, self.key_material)
        state = {
            name: value.to(method.context.device, copy=True) if isinstance(value, Tensor) else value
            for name, value in sorted(state.items())
        }
        state = migrate_state(header, state)
        if state["fingerprint"] != method.setup.fingerprint:
            raise ValueError(
                f"{directory} was written for other training data: the rows, their order or their labels differ. "
                "Resume with the same data, or load the weights with from_pretrained and call train() without "
                "resume_from_checkpoint."
            )
        if header["method"] != method.options.method:
            raise ValueError(f"{directory} was written with method={header['method']!r}. Resume with the same method.")
        method.load_state_dict(state)


def _is_complete(directory: Path, args: TrainingArguments) -> bool:
    """`Trainer`'s main process writes `trainer_state.json` last, and every other process its generator states."""
    try:
        json.loads((directory / "trainer_state.json").read_text())
        header = read_header(path) if (path := find_state_file(directory)) else {}
    except (OSError, json.JSONDecodeError, UnicodeDecodeError, DamagedStateError):
        return False
    has_generators = header.get("processes", 1) > max(1, args.process_index) and not args.save_only_model
    return not has_generators or zipfile.is_zipfile(directory / f"rng_state_{args.process_index}.pth")


def find_last_complete_checkpoint(args: TrainingArguments, accelerator: Accelerator) -> str:
    """`Trainer` would take the newest directory, even if the process was killed while writing it."""
    output_directory = Path(args.output_dir or ".")
    directories = [path for path in output_directory.glob("checkpoint-*") if not is_of_earlier_run(path)]
    matches = [re.fullmatch(r"checkpoint-(\d+)", path.name) for path in directories]
    steps = [int(match[1]) for match in matches if match and _is_complete(output_directory / match[0], args)]
    step = int(accelerator.gather(torch.tensor([max(steps, default=-1)], device=args.device)).min())
    if step < 0:
        raise ValueError(
            f"No valid checkpoint found in output directory ({output_directory}) from its latest run. Train without "
            "resuming, or name an earlier run's checkpoint."
        )
    return str(output_directory / f"checkpoint-{step}")
