"""The model that `train` saves: its card, its use without this package, ONNX, and next month's run."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BertConfig

from hf_robusttrainer import LabelReport, RobustTrainingArguments
from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.cli.training_arguments import UNSET, apply_default_schedule
from hf_robusttrainer.saving.provenance import find_seen_examples

from .command_support import generate_rows, generate_texts, read_json, run_command, save_encoder
from .support import ROOT, run_python

TEMPLATE = "\n\n### Steps\n<!-- blue navy -->\n```\ngreen lime\n```\n"
# Runs the card's code on each row, in a process that cannot import this package.
SNIPPET_RUNNER = """
import json, sys
import pandas as pd
sys.modules["hf_robusttrainer"] = None
exec(sys.argv[1])
print(json.dumps([predict(row) for row in pd.read_csv("new.csv").to_dict("records")]))
"""


@pytest.fixture(autouse=True)
def encoder():
    save_encoder()


def read_code_block(path):
    return re.search(r"```py(?:thon)?\n(.*?)\n```", Path(path).read_text("utf-8"), re.DOTALL)[1]


def generate_issues(count, seed=0, noise=0):
    """Return Markdown issues, of which every third is longer than the model's position embeddings."""
    rows = generate_rows(count, seed, noise).rename(columns={"text": "title"})
    bodies = [TEMPLATE + "the very " * (400 if index % 3 == 0 else 0) for index in range(count)]
    return rows.assign(body=bodies).drop(columns="truth")


def test_the_card_is_complete_and_its_snippet_equals_predict_without_this_package(capsys):
    generate_issues(300).to_csv("issues.csv", index=False)
    run_command("train issues.csv --max_length 32 --held_out_share 0.2 --precision 0.7")
    output, config = capsys.readouterr().out, read_json("model/config.json")
    assert f"{config['truncated_fraction']:.1%} of the texts are cut at 32 tokens" in output
    assert config["truncated_fraction"] == pytest.approx(1 / 3, abs=0.05)
    assert (config["text_columns"], config["max_tokens"], config["skip_markup"]) == (["title", "body"], 32, True)
    assert config["target_precision"] == 0.7 and "auto_map" not in config
    assert AutoTokenizer.from_pretrained("model").tokenize("red <!-- blue --> rose") == ["red", "rose"]
    assert read_json("model/tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    card = Path("model/README.md").read_text("utf-8")
    assert "More information needed" not in card and "from scratch" not in card and str(Path.cwd()) not in card
    assert all(part in card for part in ("issues.csv", "blue, green, red", "after the first 32 tokens", "TF-IDF"))

    rows = generate_issues(30, seed=1)
    rows.loc[0, ["title", "body"]] = None
    rows.loc[1, "body"] = None
    rows.loc[2, "title"] = "ro\u0301se\t\r\nsky\u00a0"
    rows.loc[3, ["title", "body"]] = "", f"```\n{'green ' * 500}```red rose"
    rows.to_csv("new.csv", index=False)
    run_command("predict model new.csv --output predictions.csv")
    expected = pd.read_csv("predictions.csv")
    first, *others = json.loads(run_python("-c", SNIPPET_RUNNER, read_code_block("model/README.md")).stdout)
    assert first is None and expected.loc[0, ["predicted_label", "confidence", "p_red"]].isna().all()
    actual, expected = pd.DataFrame(others), expected[1:].reset_index()
    for name in ("predicted_label", "meets_threshold"):
        assert actual[name].tolist() == expected[name].tolist()
    assert actual["confidence"].tolist() == pytest.approx(expected["confidence"].tolist(), abs=1.1e-4)


def test_the_command_blends_ngrams_on_request():
    generate_rows().to_csv("rows.csv", index=False)
    # At this rate the network learns nothing, so the score comes from the n-grams.
    run_command("train rows.csv --ngram_share 0.9 --learning_rate 0 --refit_head false --max_steps 1")
    config = read_json("model/config.json")
    assert config["model_type"] == "robusttrainer-ngram-blend" and config["text_columns"] == ["text"]
    assert not config["skip_markup"] and read_json("model/eval_results.json")["eval_accuracy"] > 0.7
    namespace = {}
    exec(read_code_block("model/README.md").replace(", trust_remote_code=True", ""), namespace)
    assert namespace["predict"]({"text": "green lime moss"})["predicted_label"] == "green"
    generate_rows(seed=1).to_csv("next.csv", index=False)
    run_command("train next.csv --model_name_or_path model --output_dir next --max_steps 1")
    assert find_seen_examples("next", generate_rows()["text"].tolist()).mean() > 0.85


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_the_documented_onnx_export_gives_the_same_logits():
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    generate_issues(60).to_csv("issues.csv", index=False)
    run_command("train issues.csv --max_length 32 --max_steps 2")
    namespace = {}
    exec(read_code_block(ROOT / "docs/deployment.md"), namespace)
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained("model"),
        AutoTokenizer.from_pretrained("model"),
    )
    for texts in (["red"], ["blue sky", "the very " * 50, TEMPLATE]):
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        (logits,) = namespace["session"].run(["logits"], {name: values.numpy() for name, values in batch.items()})
        assert logits == pytest.approx(model(**batch).logits.detach().numpy(), abs=1e-5)


def test_next_months_run_is_scored_on_rows_that_neither_model_saw(capsys):
    january = generate_rows(240)
    january.to_csv("january.csv", index=False)
    run_command("train january.csv --output_dir january --precision 0.3")
    LabelReport.load("january-report").decide({"0-0": "green", "0-1": None}).save("decisions.json")
    added = generate_rows(120, seed=1)
    added.loc[:39, "label"] = "amber"
    added.loc[:39, "text"] = [f"quite quite quite {text}" for text in generate_texts(40, 2, seed=2)]
    february = pd.concat([january, added], ignore_index=True)
    february.to_csv("february.csv", index=False)
    capsys.readouterr()

    run_command("train february.csv --model_name_or_path january --decisions decisions.json --output_dir february")
    assert "rows that january never saw" in capsys.readouterr().out
    scores, texts = read_json("february/eval_results.json"), february["text"].tolist()
    assert scores["eval_rows"] == (~find_seen_examples("february", texts)).sum() >= 20
    assert scores["eval_macro_f1"] > scores["previous_macro_f1"] > 0.4
    config = read_json("february/config.json")
    assert "amber" in config["label2id"] and "confidence_thresholds" not in config
    assert LabelReport.load("february-report").to_pandas().query("verified")["id"].tolist() == ["0-0"]
    card = Path("february/README.md").read_text("utf-8")
    assert "a local checkpoint, encoder," in card and "continues an earlier" in card and "from scratch" not in card

    run_command("train february.csv --previous_model january --output_dir fresh --max_steps 1")
    is_held_out = ~find_seen_examples("fresh", texts)
    assert not find_seen_examples("january", texts)[is_held_out].any()
    assert "previous_macro_f1" in read_json("fresh/eval_results.json")

    flags = "--model_name_or_path january --max_steps 1 --overwrite"
    run_command(f"train january.csv {flags} --eval_file february.csv")
    is_scored = ~find_seen_examples("january", texts) & (february["label"] != "amber")
    assert read_json("model/eval_results.json")["eval_rows"] == is_scored.sum()
    shutil.rmtree("january-report")
    run_command(f"train february.csv {flags}")
    assert "none can be held out" in capsys.readouterr().out and not Path("model/eval_results.json").exists()


@pytest.mark.parametrize("class_names", [["c", "a", "b"], ["b", "new", "c", "a"]])
def test_a_class_keeps_its_output_weights_under_another_id(class_names):
    model, tokenizer = text_model("encoder", [], ["a", "b", "c"], max_length=16)
    model.save_pretrained("first")
    tokenizer.save_pretrained("first")
    continued, tokenizer = text_model("first", [], class_names, max_length=64)
    indices = [class_names.index(name) for name in "abc"]
    assert torch.equal(continued.classifier.weight[indices], load_file("first/model.safetensors")["classifier.weight"])
    assert tokenizer.model_max_length == 64


def test_the_default_schedule_follows_the_rows_and_the_model():
    def get_schedule(row_count, hidden_size, learning_rate=UNSET):
        args = RobustTrainingArguments("out", learning_rate=learning_rate, num_train_epochs=UNSET, use_cpu=True)
        apply_default_schedule(args, BertConfig(hidden_size=hidden_size), row_count)
        return args.num_train_epochs, args.learning_rate

    assert get_schedule(10_000, 768) == (3, 5e-5)
    epochs, learning_rates = np.array([get_schedule(count, 384) for count in (100, 1000, 10_000, 1_000_000)]).T
    assert (np.diff(epochs) < 0).all() and learning_rates[0] == 1e-4 > learning_rates[-1]
    assert get_schedule(100, 384, learning_rate=0.5)[1] == 0.5
