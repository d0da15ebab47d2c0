import argparse
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TASKS = ("single_label", "multi_label", "regression")
ROWS_HELP = "a CSV, TSV, JSON, JSON Lines, Parquet or .xlsx file, or the name of a Hub dataset"
TRAINING_EPILOG = (
    "Every field of transformers.TrainingArguments is a flag too, such as --num_train_epochs, --bf16, --push_to_hub "
    "and --hub_model_id, and so are --method, --class_prior and the other fields of RobustTrainingArguments."
)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text} must be a whole number of 1 or more")
    return int(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"{text} must be from 0 to 1, such as 0.9")
    return float(text)


def holdout_fraction(text: str) -> float:
    if not 0 <= float(text) <= 0.5:
        raise ArgumentTypeError(f"{text} must be from 0 to 0.5, such as 0.2")
    return float(text)


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"{text} must be true or false")
    return text.lower() == "true"


def threshold(text: str) -> float | str:
    return text if text == "saved" else fraction(text)


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"{text} must be a whole number from 0 to 65535")
    return int(text)


def _add_file_arguments(parser: ArgumentParser, rows_help: str = ROWS_HELP) -> None:
    parser.add_argument("rows", help=rows_help)
    parser.add_argument("--text_columns", "--text_column", nargs="+", metavar="NAME", help="joined in this order")
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of a text file, such as cp1251 (default: UTF-8, or UTF-16 with a byte order mark)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier output")


def _add_label_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--label_column", metavar="NAME", help="the column of labels")
    parser.add_argument(
        "--source_columns", nargs="+", metavar="NAME", help="columns of labels from other people, rules or models"
    )
    parser.add_argument("--annotator_column", metavar="NAME", help="names the annotator, if each row is one vote")
    parser.add_argument(
        "--decisions", nargs="+", default=[], metavar="FILE", help="from review or annotate, the oldest first"
    )


def _add_classes_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--classes", nargs="+", metavar="NAME", help="the labels that count; single_label keeps the rows with just one"
    )


def _add_verified_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--verified_column", metavar="NAME", help="says which labels a person has checked, or holds the checked labels"
    )


def _add_audit_arguments(parser: ArgumentParser, output_directory: str = "audit") -> None:
    _add_file_arguments(parser)
    _add_label_arguments(parser)
    _add_classes_argument(parser)
    _add_verified_argument(parser)
    parser.add_argument("--split", help="of a Hub dataset (default: train)")
    parser.add_argument("--output_dir", default=output_directory, metavar="DIR", help="(default: %(default)s)")
    parser.add_argument(
        "--model_name_or_path",
        default=DEFAULT_MODEL,
        metavar="NAME",
        help="a Hub name, a directory, an archive or 'bilstm' (default: %(default)s)",
    )
    parser.add_argument("--task", choices=TASKS, help="a row has one class (the default), a list of them, or a number")
    parser.add_argument(
        "--max_length", type=positive_integer, default=128, help="tokens of each text (default: %(default)s)"
    )
    parser.add_argument(
        "--skip_markup",
        type=boolean,
        nargs="?",
        const=True,
        metavar="BOOL",
        help="skip comments, code blocks, URLs and Markdown's punctuation (default: if the texts are Markdown)",
    )


def _add_precision_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--precision", type=fraction, help="single_label: find the thresholds that give this (default: 0.95)"
    )


def _add_train_arguments(parser: ArgumentParser) -> None:
    _add_audit_arguments(parser, output_directory="model")
    parser.add_argument("--report_dir", metavar="DIR", help="for the report with its text (default: OUTPUT_DIR-report)")
    evaluation_rows = parser.add_mutually_exclusive_group()
    evaluation_rows.add_argument("--eval_file", metavar="FILE", help="labelled rows to score the model on")
    evaluation_rows.add_argument(
        "--held_out_share",
        type=holdout_fraction,
        metavar="FRACTION",
        help="of the rows, to score the model on; 0 trains on all (default: 0.1, up to 5,000 rows)",
    )
    parser.add_argument("--compare", action="store_true", help="also train with plain Trainer, and compare the two")
    parser.add_argument(
        "--previous_model", metavar="DIR", help="also score this model, on rows that neither was trained on"
    )
    parser.add_argument(
        "--ngram_share",
        type=fraction,
        metavar="FRACTION",
        help="blend in a linear model of n-grams with this weight, such as 0.5; loading then needs trust_remote_code",
    )
    parser.add_argument(
        "--frozen_share", type=fraction, default=0.0, metavar="FRACTION", help="of the layers, to freeze (default: 0)"
    )
    _add_precision_argument(parser)


def _add_annotate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("report_dir", metavar="REPORT_DIR", help="the directory of a report from audit or train")
    parser.add_argument(
        "--model",
        required=True,
        metavar="NAME",
        help="the server's name for the model, or without --base_url a Transformers model to run here",
    )
    parser.add_argument(
        "--base_url", metavar="URL", help="of an OpenAI-compatible server, such as http://localhost:8000/v1"
    )
    parser.add_argument(
        "--api_key_variable",
        metavar="NAME",
        help="the environment variable that holds the server's key (default: ROBUSTTRAINER_API_KEY)",
    )
    parser.add_argument(
        "--max_rows",
        type=positive_integer,
        default=500,
        help="the most rows that this model labels, earlier runs included (default: %(default)s)",
    )
    parser.add_argument(
        "--class_descriptions", metavar="FILE", help="a JSON or YAML mapping from class names to descriptions"
    )
    parser.add_argument("--instructions", metavar="TEXT", help="what the texts are and how to label them")
    parser.add_argument("--source", metavar="NAME", help="under which the answers are recorded (default: --model)")
    parser.add_argument(
        "--concurrency", type=positive_integer, default=8, help="simultaneous requests (default: %(default)s)"
    )
    parser.add_argument(
        "--timeout", type=positive_integer, default=120, metavar="SECONDS", help="per request (default: %(default)s)"
    )
    parser.add_argument(
        "--max_prompt_length",
        type=positive_integer,
        default=16000,
        metavar="CHARACTERS",
        help="of a request; a text is truncated to a quarter of it (default: %(default)s)",
    )
    parser.add_argument(
        "--max_examples",
        type=int,
        default=8,
        metavar="COUNT",
        help="verified rows that the prompt shows as examples (default: %(default)s)",
    )
    parser.add_argument(
        "--cache_dir", metavar="DIR", help="where each answer is saved as it arrives (default: under HF_HOME)"
    )
    parser.add_argument(
        "--no_early_stopping",
        action="store_true",
        help="label all --max_rows rows, even if the answers no longer change any label",
    )
    parser.add_argument(
        "--dry_run", action="store_true", help="print the first prompt and the token count, and send nothing"
    )


def _add_review_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "report_dir",
        metavar="REPORT_DIR",
        help="the directory of a report from audit or train; a model's directory opens the report beside it",
    )
    parser.add_argument(
        "--decisions",
        nargs="+",
        default=[],
        metavar="FILE",
        help="merge these files, such as offline reviewers' downloads, into REPORT_DIR/decisions.json",
    )
    parser.add_argument("--port", type=port, help="on 127.0.0.1 (default: 8742, or else any free one)")
    parser.add_argument("--no_browser", action="store_true", help="only print the page's address")


def _add_apply_arguments(parser: ArgumentParser) -> None:
    _add_file_arguments(parser, rows_help="the file that was reviewed")
    _add_label_arguments(parser)
    _add_classes_argument(parser)
    parser.add_argument("--consensus", metavar="REPORT_DIR", help="append this report's consensus label to each row")
    parser.add_argument("--output", required=True, metavar="FILE", help="the corrected copy, in the same format")


def _add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a trained model's directory or Hub name")
    parser.add_argument("--batch_size", type=positive_integer, default=32, help="(default: %(default)s)")


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    _add_model_arguments(parser)
    _add_file_arguments(parser)
    parser.add_argument("--split", default="test", help="of a Hub dataset (default: %(default)s)")
    _add_label_arguments(parser)
    _add_precision_argument(parser)
    _add_verified_argument(parser)
    parser.add_argument(
        "--save_thresholds", action="store_true", help="save the thresholds for --precision in the model's directory"
    )
    parser.add_argument("--output", metavar="FILE", help="also write the metrics here, as JSON")


def _add_predict_arguments(parser: ArgumentParser) -> None:
    _add_model_arguments(parser)
    _add_file_arguments(parser)
    parser.add_argument("--split", default="train", help="of a Hub dataset (default: %(default)s)")
    parser.add_argument("--output", metavar="FILE", help="write the CSV here")
    parser.add_argument(
        "--threshold",
        type=threshold,
        help="give a row no class whose probability is lower than this; 'saved' uses the model's own thresholds",
    )


COMMANDS = {
    "train": (_add_train_arguments, "Train a classifier, score it on held-out rows, and write a label report."),
    "audit": (_add_audit_arguments, "Write a label report and a review page from a frozen encoder."),
    "annotate": (
        _add_annotate_arguments,
        "Have a language model label a report's most informative rows. Its answers go to REPORT_DIR/decisions.json.",
    ),
    "review": (
        _add_review_arguments,
        "Check a report's labels in your browser. Decisions go to REPORT_DIR/decisions.json.",
    ),
    "apply": (_add_apply_arguments, "Write a copy of your file with the labels that a review corrected."),
    "evaluate": (_add_evaluate_arguments, "Score a trained model on labelled rows."),
    "predict": (_add_predict_arguments, "Print each row with the model's answer and probabilities, as CSV."),
}
# These pass the flags that they do not know to `RobustTrainingArguments`.
TRAINING_COMMANDS = ("train", "audit")


def build_parser() -> ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="robusttrainer", description="Train text classifiers on imperfect labels, and find the wrong ones."
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (add_arguments, purpose) in COMMANDS.items():
        epilog = TRAINING_EPILOG if name in TRAINING_COMMANDS else None
        add_arguments(subparsers.add_parser(name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False))
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    flags, training_flags = parser.parse_known_args(argv)
    if flags.command not in TRAINING_COMMANDS and training_flags:
        parser.error(f"unrecognized arguments: {' '.join(training_flags)}")

    from hf_robusttrainer.cli import run

    run(flags, training_flags)


if __name__ == "__main__":
    main()
