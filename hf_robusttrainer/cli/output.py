"""The directories and files that the command writes to, validated before any work is done."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..files import PAGE_FILE, REPORT_FILE, SUSPECTS_FILE
from ..saving.directories import check_writable, find_model_directory, get_report_directory
from ..saving.lock import lock_output_directory

MODEL_OUTPUT = ("*.safetensors", "pytorch_model*.bin", "config.json", "README.md", "checkpoint-*", REPORT_FILE)
REPORT_OUTPUT = (REPORT_FILE, PAGE_FILE, SUSPECTS_FILE)


def validate_output_path(flags: Namespace) -> Path:
    """Validate and return the file that `--output` names."""
    output = Path(flags.output)
    if output.is_dir():
        raise ValueError(f"{output} is a directory. Name a file as --output.")
    inputs = [Path(name) for name in (flags.rows, *getattr(flags, "decisions", []))]
    if output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise ValueError(f"{output} is an input, which not even --overwrite replaces. Name another --output.")
    if output.exists() and not flags.overwrite:
        raise ValueError(f"{output} exists. Name another --output, or pass --overwrite.")
    check_writable(output.parent, "--output")
    return output


def _validate_report_location(directory: Path, flag: str, new_model_directory: Path | None) -> None:
    model_directory = find_model_directory(directory)
    if new_model_directory and directory.resolve().is_relative_to(new_model_directory.resolve()):
        model_directory = new_model_directory
    if model_directory:
        raise ValueError(
            f"{model_directory} is a model's directory, and a report holds training text. Name a {flag} outside it."
        )


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def _claim_directory(directory: Path, flag: str, protected_patterns: tuple[str, ...]) -> Iterator[None]:
    """Lock `directory`, and raise if it has files that match `protected_patterns`."""
    check_writable(directory, flag)
    with ExitStack() as cleanup:
        if not directory.exists():
            cleanup.callback(_remove_if_empty, directory)
        cleanup.enter_context(lock_output_directory(directory, flag))
        if existing := [path.name for pattern in protected_patterns for path in directory.glob(pattern)]:
            raise ValueError(f"{directory} already holds {existing[0]}. Name another {flag}, or pass --overwrite.")
        yield


@contextmanager
def claim_output_directories(flags: Namespace, checkpoint: str | bool | None, is_main_process: bool) -> Iterator[Path]:
    """Lock the directories of `train` or `audit` for the block, and yield the report's.

    Args:
        flags (`Namespace`): The command's flags.
        checkpoint (`str` or `bool`, *optional*): The checkpoint to resume from, whose run's files may be replaced.
        is_main_process (`bool`): Other processes of a distributed run neither lock nor validate.
    """
    output_directory = Path(flags.output_dir)
    if flags.command == "audit":
        model_directory, report_directory, report_flag = None, output_directory, "--output_dir"
    else:
        model_directory, report_flag = output_directory, "--report_dir"
        report_directory = Path(flags.report_dir or get_report_directory(output_directory))
    is_resumed = checkpoint is True or (checkpoint and Path(checkpoint).resolve().parent == output_directory.resolve())
    may_replace = flags.overwrite or is_resumed
    with ExitStack() as locks:
        if is_main_process:
            if model_directory:
                locks.enter_context(
                    _claim_directory(model_directory, "--output_dir", () if may_replace else MODEL_OUTPUT)
                )
            _validate_report_location(report_directory, report_flag, model_directory)
            locks.enter_context(_claim_directory(report_directory, report_flag, () if may_replace else REPORT_OUTPUT))
        yield report_directory
