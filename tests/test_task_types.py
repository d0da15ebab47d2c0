"""The contract, for every kind of label."""

import numpy as np
import pytest
import torch
import transformers
from transformers import Trainer, TrainingArguments

from hf_robusttrainer import Decisions, LabelReport, apply_decisions

from .support import ALL_OFF, CONFIGS, build_trainer, get_flagged_rows, get_weights
from .task_support import (
    TASK_TYPES,
    build_task_trainer,
    compute_error,
    create_task_dataset,
    create_task_parts,
    find_mislabelled_rows,
    get_true_answer,
    run_task_training,
)

every_task_type = pytest.mark.parametrize("task_type", TASK_TYPES)


@every_task_type
def test_trains_reports_and_reloads(task_type):
    data = create_task_dataset(task_type, 320)
    trainer = run_task_training(task_type, data, num_train_epochs=8)
    assert compute_error(trainer, task_type, data) < (0.3 if task_type == "regression" else 0.05)
    found, wrong = get_flagged_rows(trainer), find_mislabelled_rows(data)
    assert len({*trainer.label_report().suspects(len(wrong))["row"]} & wrong) >= 0.8 * len(wrong)
    assert len(found - wrong) <= 2
    assert len(trainer.clean_dataset) == len(data) - len(found)

    report = trainer.label_report()
    rows, labels = report.to_pandas(), report.to_pandas(level="label")
    assert rows["row"].tolist() == list(range(len(data))) and rows["score"].between(0, 1).all()
    assert {*labels.loc[labels["flagged"], "row"]} == found
    assert "disputes" in repr(report) and "<table" in report._repr_html_()
    trainer.save_model("saved")
    trainer.create_model_card()
    loaded = LabelReport.load("saved")
    assert loaded.to_pandas(level="label").equals(labels)
    assert LabelReport.load(report.save("report")).to_pandas().equals(rows)


@every_task_type
def test_clean_labels_are_left_alone(task_type):
    data = create_task_dataset(task_type, 320, noise=0)
    # At the suite's learning rate, this model stalls on some seeds, under `Trainer` too.
    trainer = run_task_training(task_type, data, num_train_epochs=8, learning_rate=5e-3, warmup_steps=0.1)
    assert len(get_flagged_rows(trainer)) <= 0.01 * len(data)
    assert compute_error(trainer, task_type, data) < (0.3 if task_type == "regression" else 0.05)


@every_task_type
def test_with_every_part_off_the_weights_are_plain_trainers(task_type):
    plain = build_trainer(
        "bert", Trainer, create_task_dataset(task_type), create_task_parts(task_type), arguments_class=TrainingArguments
    )
    plain.train()
    assert torch.equal(get_weights(run_task_training(task_type, **ALL_OFF)), get_weights(plain))


@every_task_type
def test_a_resumed_run_ends_as_an_unbroken_one(task_type):
    settings = {"save_strategy": "steps", "save_steps": 5}
    unbroken = run_task_training(task_type, **settings)
    for step in (5, 10, 25):
        resumed = build_task_trainer(task_type, **settings, output_dir="again")
        resumed.train(resume_from_checkpoint=f"out/checkpoint-{step}")
        assert torch.equal(get_weights(resumed), get_weights(unbroken)), step
        assert resumed.label_report().to_pandas("label").equals(unbroken.label_report().to_pandas("label"))


@every_task_type
def test_checks_give_an_estimate_and_correct_the_dataset(task_type):
    data = create_task_dataset(task_type, size=400)
    report = LabelReport.load(build_task_trainer(task_type, data).audit().save("report"))
    for _ in range(2):
        report = report.update(
            report.decide({row: get_true_answer(task_type, data, row) for row in report.to_check(30)["row"]})
        )
    checked = report.rows.index[report.rows["verified"]]
    _, low, high = report.noise_estimate()
    share = len(find_mislabelled_rows(data)) / len(report.to_pandas("label"))
    assert low <= share <= high < 2 * share
    assert report.progress().checked == 60 and report.progress().corrected == len(
        find_mislabelled_rows(data) & {*checked}
    )

    report.decide({}).save("decisions.json")
    reviewed = apply_decisions(data, "decisions.json")
    is_right = np.array([*map(np.argmax, reviewed["labels"])]) == [*map(np.argmax, data["truth"])]
    assert is_right[checked].all() if task_type == "soft_labels" else not find_mislabelled_rows(reviewed) & {*checked}
    assert reviewed.select(checked)["label_before_review"][:] == data.select(checked)["labels"][:]
    assert apply_decisions(reviewed, "decisions.json").to_dict() == reviewed.to_dict()

    trainer = run_task_training(task_type, reviewed, num_train_epochs=3)
    again = trainer.label_report()
    assert (
        not get_flagged_rows(trainer) & {*checked}
        and again.noise_estimate().low <= share <= again.noise_estimate().high
    )
    earlier = {entry["row"]: entry for entry in again.decide({}).entries}
    for entry in Decisions.load("decisions.json").entries:
        assert (earlier[entry["row"]]["was"], earlier[entry["row"]]["label"]) == (entry["was"], entry["label"])


@every_task_type
def test_a_discarded_row_is_not_trained_on(task_type):
    data = create_task_dataset(task_type)
    report = build_task_trainer(task_type, data).audit()
    decisions = report.decide({3: None})
    assert 3 not in report.update(decisions).suspects()["row"]
    reviewed = apply_decisions(data, decisions)
    assert {*reviewed[3]["labels"]} == {-100} if task_type == "tokens" else len(reviewed) == len(data) - 1
    assert data[3]["text"] not in run_task_training(task_type, reviewed).clean_dataset["text"][:4]


def test_spans_name_the_missed_words():
    data = create_task_dataset("tokens")
    report = build_task_trainer("tokens", data).audit()
    top = report.suspects(1).iloc[0]
    (span,) = top["spans"]
    assert top["text"].split()[span["start"] : span["end"]] == [span["text"]]
    assert span["label"] == ["O"] and top["suggested_label"] == [
        tag for tag in data[int(top["row"])]["truth"] if tag >= 0
    ]


def test_a_number_gets_a_suggestion_at_any_scale():
    data = create_task_dataset("regression").map(
        lambda row: {name: 1000 * row[name] + 5e4 for name in ("labels", "truth")}
    )
    rows = build_task_trainer("regression", data).audit().suspects(15)
    assert np.abs(rows["suggested_label"] - np.array(data["truth"])[rows["row"]]).mean() < 400


def test_a_split_vote_is_not_called_wrong():
    data = create_task_dataset("soft_labels", noise=0)
    split = data.map(
        lambda row, place: {"labels": [0.35, 0.33, 0.32] if place < 20 else row["labels"]}, with_indices=True
    )
    assert not build_task_trainer("soft_labels", split).audit().to_pandas()["flagged"].any()


@pytest.mark.parametrize(
    ("task_type", "answer", "message"),
    [("tokens", ["O"], "labelled words"), ("multi_label", ["pink"], "'pink'"), ("regression", "high", "Give a number")],
)
def test_an_answer_of_the_wrong_shape_is_refused(task_type, answer, message):
    with pytest.raises(ValueError, match=message):
        build_task_trainer(task_type).audit().decide({0: answer})


@pytest.mark.parametrize(
    ("name", "task"),
    [("MultipleChoice", "multiple choice"), ("QuestionAnswering", "question answering"), ("MaskedLM", "masked")],
)
def test_other_tasks_are_refused_by_name(name, task):
    model = getattr(transformers, f"BertFor{name}")(transformers.BertConfig(**CONFIGS["bert"][1]))
    with pytest.raises(ValueError, match=task):
        build_trainer("bert", parts={"model": model}).train()


def test_the_papers_method_is_for_classes():
    with pytest.raises(ValueError, match="method='paper' is for one class a row"):
        run_task_training("regression", method="paper")


def test_several_numbers_a_row_are_judged_one_by_one():
    data = create_task_dataset("regression").map(lambda row: {"labels": [row["truth"], row["labels"]]})
    model = create_task_parts("regression", num_labels=2, problem_type="regression")
    labels = build_trainer("bert", data=data, parts=model).audit().to_pandas("label").query("flagged")
    assert (labels["position"] == 1).sum() >= 12 and (labels["position"] == 0).sum() <= 2


@pytest.mark.parametrize("task_type", ["multi_label", "one_logit", "tokens", "regression"])
def test_an_audit_flags_most_planted_labels(task_type):
    data = create_task_dataset(task_type, 1280)
    found = {*build_task_trainer(task_type, data).audit().suspects().query("flagged")["row"]}
    hits = len(found & find_mislabelled_rows(data))
    assert hits > 0.7 * len(find_mislabelled_rows(data)) and hits > 0.9 * len(found)
