"""A model's directory holds no training data and no credential. The report is saved beside it."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from transformers import AutoModelForSequenceClassification, DataCollatorWithPadding, Trainer

from hf_robusttrainer import LabelReport
from hf_robusttrainer.files import REPORT_FILE, STATE_FILE
from hf_robusttrainer.saving.directories import get_user_directory
from hf_robusttrainer.saving.model import save_with_card
from hf_robusttrainer.saving.provenance import find_seen_examples, get_base_model_name, is_fine_tuned

from .support import (
    SECRET,
    build_trainer,
    create_model,
    create_secret_dataset,
    create_table_dataset,
    create_text_dataset,
    find_files_with_secret,
    get_tokenizer,
    run_training,
)

ONE_EPOCH = {"num_train_epochs": 1}
CHECKPOINTS = {"num_train_epochs": 1, "save_strategy": "steps", "save_steps": 4}
MODEL_FILES = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "training_args.bin"}


def list_names(directory):
    return {path.name for path in Path(directory).iterdir()}


def load_model(directory):
    return AutoModelForSequenceClassification.from_pretrained(directory)


@pytest.mark.parametrize("is_stream", [False, True])
def test_model_and_checkpoints_hold_no_training_data_or_token(is_stream):
    dataset = create_secret_dataset().add_column("id", [f"{SECRET}{index}@example.org" for index in range(96)])
    dataset = dataset.to_iterable_dataset() if is_stream else dataset
    trainer = run_training("bert", data=dataset, hub_token=f"hf_{SECRET}", max_steps=8, **CHECKPOINTS)
    trainer.save_model()
    assert not find_files_with_secret("out") and list_names("out") == MODEL_FILES | {"checkpoint-4", "checkpoint-8"}
    with safe_open(Path("out/checkpoint-8", STATE_FILE), "pt") as file:
        assert all(name.isdigit() for name in file.keys())  # noqa: SIM118
    assert torch.load("out/training_args.bin", weights_only=False).hub_token is None
    assert type(trainer.args.hub_token) is str
    assert LabelReport.load("out").to_pandas().equals(trainer.label_report().to_pandas())


def test_the_token_is_omitted_for_a_plain_trainer_too():
    save_with_card(build_trainer("fnn", Trainer, hub_token=f"hf_{SECRET}"))
    assert Path("out/training_args.bin").exists() and not find_files_with_secret("out")


def test_training_with_checkpoints_alone_leaves_a_report(warnings):
    run_training("bert", data=create_secret_dataset(), **CHECKPOINTS)
    assert f"robusttrainer review {Path('out-report').resolve()}" in warnings.text
    assert SECRET in Path("out-report/_review.html").read_text()
    assert SECRET in LabelReport.load("out/checkpoint-4").rows["text"][0]


def test_no_text_is_written_without_a_save_or_with_save_report_off():
    trainer = run_training("bert", data=create_secret_dataset(), **ONE_EPOCH)
    assert not Path("out-report").exists()
    trainer.save_report = False
    trainer.save_model()
    assert not find_files_with_secret(".")


@pytest.mark.parametrize("is_home_directory", [False, True])
def test_the_report_falls_back_to_the_user_directory_if_the_parent_is_unwritable(is_home_directory, monkeypatch):
    def open_unless_in_parent(path, *args, **kwargs):
        if path.resolve().parent == parent:
            raise PermissionError(13, "Permission denied")
        return open_file(path, *args, **kwargs)

    parent, open_file = Path.cwd(), Path.open
    monkeypatch.setattr(Path, "open", open_unless_in_parent)
    if is_home_directory:
        monkeypatch.setenv("HF_HOME", str(parent / "out/.cache/huggingface"))
    trainer = run_training("bert", data=create_secret_dataset(), **ONE_EPOCH)
    trainer.save_model()
    trainer.save_model()
    assert list_names(".") == {"out"} and find_files_with_secret(get_user_directory())
    assert SECRET in LabelReport.load("out").rows["text"][0]


@pytest.mark.parametrize("subdirectory", [".", "review"])
@pytest.mark.parametrize("is_report_first", [True, False])
def test_a_report_saved_into_a_model_directory_goes_beside_it(subdirectory, is_report_first):
    trainer = run_training("bert", data=create_secret_dataset(), **ONE_EPOCH)
    steps = [lambda: trainer.label_report().save(Path("model", subdirectory)), lambda: trainer.save_model("model")]
    for step in steps if is_report_first else reversed(steps):
        step()
    assert list_names("model") == MODEL_FILES
    assert SECRET in Path("model-report", subdirectory, "_review.html").read_text()
    assert SECRET in LabelReport.load(Path("model", subdirectory)).rows["text"][0]


def test_a_nested_model_keeps_its_report_when_the_outer_directory_gets_a_model():
    inner = run_training("bert", data=create_text_dataset(48), **ONE_EPOCH)
    inner.save_model("out/final")
    inner.label_report().decide({0: 1}).save("out/final-report/decisions.json")
    run_training("bert", **ONE_EPOCH).save_model("out")
    assert not [*Path("out").rglob("*.parquet"), *Path("out").rglob("decisions.json")]
    assert [len(LabelReport.load(name).rows) for name in ("out/final", "out")] == [48, 96]
    assert Path("out-report/final-report/decisions.json").exists()
    assert find_seen_examples("out/final", create_text_dataset(48)).all()


def test_saving_into_the_working_directory_leaves_its_subdirectories_alone():
    trainer = run_training("bert", output_dir=".", **ONE_EPOCH)
    trainer.label_report().save("audit")
    trainer.save_model()
    assert list_names(".") == MODEL_FILES | {"audit"} and Path("audit/_review.html").exists()
    assert Path(f"{Path.cwd()}-report", REPORT_FILE).exists() and "text" in LabelReport.load(".").rows
    with pytest.raises(ValueError, match="would upload the training text in audit"):
        trainer.push_to_hub()


def test_a_reviewed_report_is_archived_and_its_decisions_are_kept():
    run_training(**ONE_EPOCH).save_model()
    LabelReport.load("out").decide({3: 1}).save("out-report/decisions.json")
    decisions = Path("out-report/decisions.json").read_bytes()
    for _ in range(2):
        run_training(data=create_table_dataset(48, seed=1), **ONE_EPOCH).save_model()
    (archive,) = Path("out-report/previous").iterdir()
    assert Path("out-report/decisions.json").read_bytes() == (archive / "decisions.json").read_bytes() == decisions
    assert [len(LabelReport.load(directory).rows) for directory in (archive, "out")] == [96, 48]


@pytest.mark.parametrize("name", ["customer_email", "email_body"])
@pytest.mark.parametrize("tokenizer_owner", ["processing_class", "data_collator"])
def test_only_text_that_the_model_read_is_reported(name, tokenizer_owner):
    dataset = (
        create_text_dataset()
        .rename_column("text", "remark")
        .add_column(name, [f"{SECRET}{n}@the.org" for n in range(96)])
    )
    parts = {"processing_class": None, "data_collator": DataCollatorWithPadding(get_tokenizer())}
    report = build_trainer("bert", data=dataset, parts=parts if tokenizer_owner == "data_collator" else {}).audit()
    assert report.rows["text"].tolist() == dataset["remark"][:] and SECRET not in report.to_html()
    assert SECRET not in build_trainer("bert", data=dataset.remove_columns("remark")).audit().to_html()
    assert SECRET not in build_trainer(data=create_table_dataset().add_column(name, dataset[name][:])).audit().to_html()


@pytest.mark.parametrize("family", ["bert", "fnn"])
def test_provenance_covers_every_generation(family):
    create_model(family).save_pretrained("base")
    assert not is_fine_tuned(load_model("base").config)
    dataset = create_table_dataset(144) if family == "fnn" else create_text_dataset(144)
    if family == "bert":
        dataset = dataset.map(lambda row, index: {"text": f"{row['text']} {index}"}, with_indices=True)
        dataset = dataset.map(lambda rows: get_tokenizer()(rows["text"]), batched=True)
    for initial, name, indices in [("base", "january", range(48)), ("january", "february", range(48, 96))]:
        parts = {"model": load_model(initial)}
        run_training(family, data=dataset.select(indices), parts=parts, **ONE_EPOCH).save_model(name)
        assert is_fine_tuned(parts["model"].config)
    shutil.rmtree("january-report")

    config, expected = load_model("february").config, [index < 96 for index in range(144)]
    assert is_fine_tuned(config) and get_base_model_name(config) == str(Path("base").resolve())
    assert find_seen_examples("february", dataset).tolist() == expected
    if family == "bert":
        assert find_seen_examples("february", [f" {text.upper()}!" for text in dataset["text"]]).tolist() == expected
    assert find_seen_examples("january", dataset) is None and find_seen_examples("base", dataset) is None

    load_model("february").save_pretrained("base")
    assert get_base_model_name(config) is None
