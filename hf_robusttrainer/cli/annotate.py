"""`robusttrainer annotate`."""

import json
import shlex
from argparse import Namespace
from pathlib import Path

import yaml

from ..annotations.llm.annotator import DEFAULT_API_KEY_VARIABLE, LLMAnnotator
from ..errors import explain_errors
from ..review.annotate import AnnotationRun
from ..review.next_steps import APPLY_PURPOSE, build_next_steps
from ..saving.directories import check_writable
from .review import DECISIONS_FILE, find_report_directory, load_report
from .terminal import print_message

# A rule of thumb for byte-pair tokenizers. A server's tokenizer is unknown until it replies.
BYTES_PER_TOKEN = 4
INTERRUPTED_EXIT_STATUS = 130


def read_class_descriptions(path: Path) -> dict[str, str]:
    with explain_errors(f"--class_descriptions {path} cannot be read"):
        content = path.read_bytes()
        try:
            # BaseLoader keeps class names such as `no` and `1.0` as strings.
            descriptions = json.loads(content) if path.suffix == ".json" else yaml.load(content, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(error) from error
    if not isinstance(descriptions, dict) or not all(isinstance(text, str) for text in descriptions.values()):
        raise ValueError(f'{path} must map each class name to its description, such as {{"bug": "Something fails."}}.')
    return descriptions


def build_annotator(flags: Namespace) -> LLMAnnotator:
    descriptions = read_class_descriptions(Path(flags.class_descriptions)) if flags.class_descriptions else None
    return LLMAnnotator(
        flags.model,
        base_url=flags.base_url,
        class_descriptions=descriptions,
        instructions=flags.instructions,
        api_key_variable=flags.api_key_variable or DEFAULT_API_KEY_VARIABLE,
        concurrency=flags.concurrency,
        timeout=flags.timeout,
        max_prompt_length=flags.max_prompt_length,
        max_examples=flags.max_examples,
        cache_dir=flags.cache_dir,
    )


def describe_dry_run(run: AnnotationRun, destination: str) -> str:
    """The first request, and an estimate of the run's prompt tokens from the rows that would be selected now."""
    assert run.prompt is not None
    texts = run.get_texts(run.select_rows(run.count_remaining_rows()))
    if not texts:
        return f"No row is left for {run.source} to label within --max_rows {run.max_rows}."
    groups = run.prompt.split_classes()
    requests = [group.build_messages(text) for text in texts for group in groups]
    byte_count = sum(len(message["content"].encode()) for messages in requests for message in messages)
    lines = [f"[{message['role']}]\n{message['content']}\n" for message in requests[0]]
    lines.append(
        f"Dry run: nothing was sent. A run would send up to {len(texts):,} rows to {destination} in "
        f"{len(requests):,} requests, with about {byte_count // BYTES_PER_TOKEN:,} prompt tokens "
        f"(estimated at {BYTES_PER_TOKEN} bytes per token)."
    )
    return "\n".join(lines)


def annotate(flags: Namespace) -> None:
    annotator = build_annotator(flags)
    directory = find_report_directory(Path(flags.report_dir))
    report = load_report(directory)
    decisions_path = directory / DECISIONS_FILE
    run = AnnotationRun(report, annotator, flags.max_rows, flags.source, decisions_path)
    if flags.dry_run:
        print_message(describe_dry_run(run, flags.base_url or f"{flags.model} in this process"))
        return
    check_writable(directory, "REPORT_DIR: a copy that you can write to")
    try:
        summary = run.run_rounds(early_stopping=not flags.no_early_stopping)
    except KeyboardInterrupt:
        print_message("\nInterrupted. The answers so far are saved: run the same command to continue.")
        raise SystemExit(INTERRUPTED_EXIT_STATUS) from None
    print_message(str(summary))
    if decisions_path.exists():
        for step in build_next_steps(report, str(decisions_path)):
            # `apply` writes only the labels that people have decided.
            if step["purpose"] != APPLY_PURPOSE:
                print_message(f"{step['purpose']}\n  {step['command']}".rstrip())
        review_command = shlex.join(["robusttrainer", "review", str(directory)])
        print_message(f"Or first check the rows on which the sources disagree.\n  {review_command}")
