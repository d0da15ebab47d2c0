"""`robusttrainer train` and `robusttrainer audit`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import set_seed

from ..annotations.decisions import Decisions
from ..backbones import BILSTM
from ..data.example_reader import ExampleReader
from ..models.loading import load_config
from ..recipe.flags import TextRecipeArguments, checkpoint_to_resume
from ..recipe.markup import is_markdown
from ..recipe.training import Trained
from ..saving.model import save_with_card
from ..saving.provenance import is_fine_tuned
from ..saving.report import log_report_errors
from ..saving.runs import remove_checkpoints
from ..tasks import create_scorer, get_class_names, get_file_column, get_scorer_class
from ..training.card_usage import build_usage_section
from ..training.model_card import USAGE_TITLE
from .card import THRESHOLDS_TITLE, format_output, update_card
from .comparison import Rival
from .evaluation_rows import hold_out_rows, read_eval_file
from .hub import HubUploader
from .labelled_data import LabelledData, build_labelled_data
from .model_evaluation import (
    Evaluation,
    evaluate_model,
    predict_with_baselines,
    predict_with_plain_trainer,
    predict_with_previous_model,
)
from .output import claim_output_directories
from .reports import ReportWriter, merge_reports
from .settings import collect_settings, restore_settings
from .training_arguments import apply_default_schedule, parse_training_arguments
from .training_log import remove_log_callbacks
from .training_run import TrainingRun, build_input_contract, compute_truncated_fraction

DEFAULT_TASK = "single_label"
DEFAULT_SPLIT = "train"


def _is_trained_classifier(config: Any, class_names: list[str]) -> bool:
    """Whether the initial model may have been trained on these rows, by this package or by another trainer."""
    if config is None:
        return False
    model_classes = {name.casefold() for name in config.id2label.values()}
    return is_fine_tuned(config) or model_classes == {name.casefold() for name in class_names}


def _report_truncation(run: TrainingRun, trained: Trained) -> None:
    if fraction := compute_truncated_fraction(trained):
        max_tokens = trained.trainer.processing_class.model_max_length
        can_read_more = max_tokens < getattr(trained.trainer.model.config, "max_supported_tokens", float("inf"))
        advice = "To read more of them, raise --max_length." if can_read_more else "That is this model's limit."
        run.print_message(f"{fraction:.1%} of the texts are cut at {max_tokens:,} tokens. {advice}")


def _predict_with_rivals(
    run: TrainingRun, trained: Trained, rows: pd.DataFrame, previous_model: str | None
) -> list[Rival]:
    """This precedes training, which may replace the previous model."""
    scorer, rivals = create_scorer(trained.trainer.model.config), []
    training_rows = trained.rows.dropna(subset="label")
    if previous_model:
        rivals.append(predict_with_previous_model(previous_model, scorer, rows))
    if training_rows.empty:
        # Every vote is tied, so only the label model can give a row a label.
        return rivals
    if run.flags.compare:
        rivals.append(predict_with_plain_trainer(run, training_rows, rows))
    if run.args.should_save:
        rivals += predict_with_baselines(scorer, training_rows, rows)
    return rivals


def _save_model(run: TrainingRun, trained: Trained, evaluation: Evaluation | None, location: str) -> None:
    trainer = trained.trainer
    sections = {USAGE_TITLE: build_usage_section(trainer.model, location) or ""}
    if evaluation:
        trainer.model.config.update(evaluation.config_updates)
        # Trainer's card takes its scores from the log.
        remove_log_callbacks(trainer)
        trainer.log({name: value for name, value in evaluation.metrics.items() if name.startswith("eval_")})
        rows = "the evaluation file" if run.flags.eval_file else "rows that were held out of training"
        sections["Evaluation"] = f"On {rows}:\n\n{format_output(evaluation.scores)}"
        sections["Baselines"] = format_output(evaluation.comparison)
        if evaluation.config_updates:
            sections[THRESHOLDS_TITLE] = format_output(evaluation.thresholds)

    def write_scores(directory: Path) -> None:
        update_card(directory, sections)
        if evaluation:
            trainer.save_metrics("eval", evaluation.metrics)

    save_with_card(trainer, write_scores)


def _describe_evaluation(flags: Namespace, evaluation: Evaluation) -> str:
    parts = [f"On {flags.eval_file or 'the held-out rows'}:", evaluation.scores, evaluation.thresholds]
    if evaluation.config_updates:
        parts[-1] += "\nThese thresholds are saved with the model, and predict marks the rows that meet them."
    return "\n\n".join(filter(None, [*parts, evaluation.comparison]))


def _train(
    run: TrainingRun, data: LabelledData, reader: ExampleReader, config: Any, writer: ReportWriter, should_push: bool
) -> None:
    flags, args = run.flags, run.args
    if not data.count_labelled_rows():
        raise ValueError(
            "No row has a label to train on. Run robusttrainer audit, label some rows with robusttrainer annotate or "
            "review, and pass their --decisions."
        )
    is_continued = _is_trained_classifier(config, get_class_names(data.rows))
    initial_models = [flags.model_name_or_path] if is_continued else []
    earlier_models = list(dict.fromkeys(filter(None, [*initial_models, flags.previous_model])))
    if flags.eval_file:
        evaluation_rows = read_eval_file(flags, reader, data.rows, earlier_models)
    else:
        evaluation_rows = hold_out_rows(flags, data.rows, earlier_models)
    rows = evaluation_rows.rows
    if rows is None and (flags.compare or flags.previous_model):
        flag = "--compare" if flags.compare else "--previous_model"
        raise ValueError(f"{flag} needs rows to score. {evaluation_rows.note}")
    run.print_message(evaluation_rows.note)

    has_holdout = rows is not None and not flags.eval_file
    is_training_row = ~data.rows.index.isin(rows.index if has_holdout else [])  # type: ignore[union-attr]
    training_data = data.select(is_training_row)
    apply_default_schedule(args, config, len(training_data.rows))
    trained = run.create_robust_trainer(training_data, rows if flags.eval_file else None)
    trainer, contract = trained.trainer, build_input_contract(trained, writer.settings)
    trainer.model.config.update(contract)
    _report_truncation(run, trained)
    uploader = HubUploader(trainer) if should_push else None

    previous_model = flags.previous_model
    if is_continued and not previous_model and config.problem_type == trainer.model.config.problem_type:
        previous_model = config.name_or_path
    rivals = [] if rows is None else _predict_with_rivals(run, trained, rows, previous_model)
    # A separate model audits the held-out labels, so that they can be reviewed and yet never reach this one.
    file_report = run.create_robust_trainer(data).trainer.audit() if has_holdout else None

    if flags.overwrite and not args.resume_from_checkpoint and args.should_save:
        remove_checkpoints(Path(flags.output_dir), spared=Path(flags.model_name_or_path))
    duration = f"steps: {args.max_steps:,}" if args.max_steps > 0 else f"epochs: {args.num_train_epochs:g}"
    run.print_message(
        f"Training on {len(training_data.rows):,} rows ({duration}, learning rate: {args.learning_rate:g})."
    )
    set_seed(args.seed)
    trainer.train(resume_from_checkpoint=checkpoint_to_resume(args))

    evaluation, directory = None, Path(flags.output_dir)
    # The card is published, so it never shows an absolute path.
    location = trainer.hub_model_id if uploader else directory.name if directory.is_absolute() else directory.as_posix()
    try:
        if flags.ngram_share:
            trained.blend(flags.ngram_share)
        trainer.model.config.update(contract)
        if rows is not None:
            evaluation = evaluate_model(trained, rows, rivals, flags.precision)
    finally:
        # No failure after training may cost the model.
        _save_model(run, trained, evaluation, location)
    if args.should_save:
        with log_report_errors():
            report = trainer.label_report()
            writer.write(report if file_report is None else merge_reports(file_report, report, is_training_row))
    run.print_message(f"\nThe model is in {flags.output_dir}.")
    if evaluation:
        run.print_message(_describe_evaluation(flags, evaluation))
    if uploader:
        uploader.push_model(has_scores=evaluation is not None)


def train_or_audit(flags: Namespace, training_flags: list[str]) -> None:
    args = parse_training_arguments(flags, training_flags)
    decisions = [Decisions.load(path) for path in flags.decisions]
    settings_note = restore_settings(flags, decisions)
    flags.task, flags.split = flags.task or DEFAULT_TASK, flags.split or DEFAULT_SPLIT
    get_scorer_class(flags.task).validate_flags(vars(flags) | vars(args))
    # The command does its own uploads, since Trainer's would include every file in `output_dir`.
    should_push, args.push_to_hub = args.push_to_hub, False

    with claim_output_directories(flags, checkpoint_to_resume(args), args.process_index == 0) as report_directory:
        reader = ExampleReader(
            file_column=get_file_column(flags.task),
            text_columns=flags.text_columns,
            label_column=flags.label_column,
            classes=flags.classes,
            extra_columns=[flags.verified_column] if flags.verified_column else [],
            encoding=flags.encoding,
            source_columns=flags.source_columns,
            annotator_column=flags.annotator_column,
            keep_unlabelled=True,
        )
        table = reader.read_table(flags.rows, flags.split)
        examples, text_columns = reader.get_training_examples(table), reader.get_text_columns(table)
        data = build_labelled_data(examples, table, flags.verified_column, decisions)
        model_options = TextRecipeArguments(
            model_name_or_path=flags.model_name_or_path,
            max_length=flags.max_length,
            skip_markup=is_markdown(data.rows["text"]) if flags.skip_markup is None else flags.skip_markup,
            frozen_share=getattr(flags, "frozen_share", 0.0),
        )
        run = TrainingRun(flags, args, model_options)
        if settings_note:
            run.print_message(settings_note)
        run.print_message(examples.describe())
        if discarded_count := len(examples.rows) - len(data.rows) + data.count_discarded_rows():
            run.print_message(f"Rows discarded in review: {discarded_count:,}.")
        if flags.skip_markup is None and model_options.skip_markup:
            run.print_message(
                "The texts are Markdown, so the model skips their markup. To keep it, pass --skip_markup false."
            )
        settings = collect_settings(
            flags,
            text_columns=text_columns,
            label_column=examples.layout.name if examples.layout else None,
            decimal_mark=examples.decimal_mark,
        )
        writer = ReportWriter(report_directory, table.loc[data.rows.index, text_columns], settings)
        config = None if flags.model_name_or_path == BILSTM else load_config(flags.model_name_or_path)

        if flags.command == "train":
            _train(run, data, reader, config, writer, should_push)
            return
        apply_default_schedule(args, config, len(data.rows))
        trained = run.create_robust_trainer(data)
        _report_truncation(run, trained)
        report = trained.trainer.audit()
        if args.should_save:
            writer.write(report)
