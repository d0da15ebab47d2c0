"""The command with `--task multi_label` and `--task regression`, and the recipe for entities."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForTokenClassification

from hf_robusttrainer import LabelReport
from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.data.demo import demo_sentences
from hf_robusttrainer.data.tagged import read_tagged

from .command_support import read_json, run_command, save_encoder
from .support import create_model
from .task_support import NAMES, create_task_dataset, find_mislabelled_rows

TASKS = ["multi_label", "regression"]
ROW_COUNT = 240


def write_task_files(task):
    """Write `rows.csv` and `truth.csv`, and return the dataset and its true labels."""
    save_encoder()
    dataset, answers = create_task_dataset(task, ROW_COUNT), {}
    for column, name in (("labels", "rows.csv"), ("truth", "truth.csv")):
        if task == "multi_label":
            answers[column] = [sorted(np.array(NAMES)[np.flatnonzero(label)].tolist()) for label in dataset[column]]
            cells = ["; ".join(names) for names in answers[column]]
        else:
            answers[column] = [round(label, 2) for label in dataset[column]]
            cells = [str(number).replace(".", ",") for number in answers[column]]
        pd.DataFrame({"id": range(ROW_COUNT), "text": dataset["text"][:], "label": cells}).to_csv(name, index=False)
    return dataset, answers["truth"]


@pytest.mark.parametrize("task", TASKS)
def test_audit_train_evaluate_and_predict(task, capsys):
    dataset, truth = write_task_files(task)
    is_multi_label = task == "multi_label"
    run_command(f"audit rows.csv --task {task}")
    suspects = pd.read_csv("audit/_suspects.csv")
    assert len({*suspects["file_row"][:20] - 1} & find_mislabelled_rows(dataset)) >= 15
    index = int(suspects["file_row"][0] - 1)
    if is_multi_label:
        assert json.loads(suspects["suggested_name"][0]) == truth[index]
    else:
        assert suspects["suggested_label"][0] == pytest.approx(truth[index], abs=1)
    LabelReport.load("audit").decide({index: truth[index]}).save("decisions.json")

    # The task comes from the decisions, and the classes are in another order than the audit's.
    class_flags = "--classes red green blue" if is_multi_label else ""
    run_command(f"train rows.csv --decisions decisions.json --compare --num_train_epochs 10 {class_flags}")
    assert ("In macro-F1" if is_multi_label else "In RMSE") in capsys.readouterr().out
    expected_keys = {"eval_micro_f1", "compare_macro_f1_low"} if is_multi_label else {"eval_mae", "tfidf_rmse"}
    assert expected_keys <= read_json("model/eval_results.json").keys()
    (verified,) = LabelReport.load("model-report").to_pandas().query("verified").itertuples()
    assert (sorted(verified.label_name) if is_multi_label else verified.label) == pytest.approx(truth[index])

    run_command("evaluate model truth.csv --output metrics.json")
    run_command("predict model truth.csv --output predictions.csv")
    metrics, predictions, namespace = read_json("metrics.json"), pd.read_csv("predictions.csv"), {}
    exec(re.search(r"```python\n(.*?)\n```", Path("model/README.md").read_text(), re.DOTALL)[1], namespace)
    from_snippet = pd.DataFrame([namespace["predict"](row) for row in predictions[:20].to_dict("records")])
    if is_multi_label:
        predicted = predictions["predicted_labels"].map(json.loads).tolist()
        correct_count = sum(len({*names} & {*expected}) for names, expected in zip(predicted, truth, strict=True))
        assert 0.85 < metrics["micro_f1"] == pytest.approx(2 * correct_count / sum(map(len, predicted + truth)))
        assert from_snippet["predicted_labels"].tolist() == predicted[:20]
    else:
        predicted = predictions["predicted_value"]
        assert 0.8 > metrics["rmse"] == pytest.approx(((predicted - truth) ** 2).mean() ** 0.5)
        assert from_snippet["predicted_value"].tolist() == pytest.approx(predicted[:20].tolist(), abs=1e-4)
    with pytest.raises(SystemExit, match=f"--precision .* the task is {task}"):
        run_command("evaluate model truth.csv --precision 0.9")
    with pytest.raises(SystemExit, match=f"decisions.json is {task}, and here it is single_label"):
        run_command("audit rows.csv --task single_label --decisions decisions.json --overwrite")


@pytest.mark.parametrize("task", TASKS)
def test_rows_discarded_in_round_one_stay_out_in_round_two(task):
    write_task_files(task)
    run_command(f"audit rows.csv --task {task}")
    LabelReport.load("audit").decide(dict.fromkeys(range(5))).save("first.json")
    run_command("train rows.csv --decisions first.json --max_steps 1")
    LabelReport.load("model-report").decide({"7": None}).save("second.json")
    run_command("train rows.csv --decisions second.json --max_steps 1 --output_dir second")
    remaining_ids = LabelReport.load("second-report").rows["id"].astype(int)
    assert {*range(ROW_COUNT)} - {*remaining_ids} == {0, 1, 2, 3, 4, 7}


@pytest.mark.parametrize(
    ("cells", "flags", "message"),
    [
        (["1", "high"], "--task regression", "row 3, 'label' holds 'high'"),
        (["950", '"1,234"'], "--task regression", "row 3.* may be 1.234 or 1234"),
        (["950", "1.234"], "--task regression", "row 3.* may be 1.234 or 1234"),
        (["1", "2"], "--task regression --classes 1", "--classes is for classes"),
        (["1", "2"], "--task regression --class_prior balanced", "--class_prior balanced is for classes"),
        (["a", "b"], "--task multi_label --method paper", "--method paper is for one class a row"),
        (["bug;ui", "ui"], "--task multi_label --classes bugs", "Did you mean 'bug'"),
        (['"[0, 1, 0]"', '"[1, 0, 0]"'], "--task multi_label", "row 2.* 0 or 1 for each class"),
        (np.arange(30) / 4, "", "pass --task regression"),
        ([f"a;b{row}" for row in range(30)] + ["b0"], "", "pass --task multi_label"),
    ],
)
def test_errors_name_the_cause(cells, flags, message):
    Path("rows.csv").write_text("text,label\n" + "".join(f"t{index},{cell}\n" for index, cell in enumerate(cells)))
    with pytest.raises(SystemExit, match=message):
        run_command(f"audit rows.csv {flags}")


@pytest.mark.parametrize("family", ["bilstm", "fnn"])
def test_our_models_select_their_loss_as_transformers_does(family):
    inputs = torch.ones(2, 6, dtype=torch.long if family == "bilstm" else torch.float)
    losses = torch.nn.functional
    for settings, labels, loss in [
        ({"num_labels": 1}, torch.tensor([0.5, 2.0]), lambda logits, labels: losses.mse_loss(logits[:, 0], labels)),
        ({"problem_type": "regression"}, torch.eye(3)[:2], losses.mse_loss),
        ({"problem_type": "multi_label_classification"}, torch.eye(3)[:2], losses.binary_cross_entropy_with_logits),
    ]:
        output = create_model(family, **settings)(inputs, labels=labels)
        assert torch.allclose(output.loss, loss(output.logits, labels))


def test_the_entity_recipe(run, capsys):
    sentences = demo_sentences(300).assign(split=["train"] * 250 + ["test"] * 50)
    sentences.to_json("rows.jsonl", orient="records", lines=True)
    save_encoder(text_model("bilstm", sentences["tokens"].str.join(" "), "ab")[1])
    flags = "--model_name_or_path encoder --learning_rate 0.01"
    scores = run("ner", f"{flags} --train_file rows.jsonl --test_label_column verified_label")
    assert scores["eval_entity_f1"] > 0.9 and "on 50 sentences" in capsys.readouterr().out
    assert AutoModelForTokenClassification.from_pretrained("out").config.id2label[0] == "O"
    report, train = LabelReport.load("out-report"), sentences[:250]
    assert len(report.to_pandas("label")) == train["tokens"].map(len).sum() and Path("out/README.md").exists()
    assert (train["label"] != train["verified_label"])[report.suspects(20).index].mean() > 0.7
    assert "eval_entity_f1" in run("ner", f"{flags} --dataset demo --plain --max_steps 2")

    Path("rows.jsonl").write_text('{"tokens": ["a"], "tags": ["B-X"]}\n{"tokens": ["a", "b"], "tags": ["O"]}')
    with pytest.raises(ValueError, match="row 2, 'tags' has 1 tags for 2 tokens"):
        read_tagged("rows.jsonl")
