import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from hf_robusttrainer.backbones import table_model
from hf_robusttrainer.cli import classifier
from robusttrainer.__main__ import main

from .support import create_model, get_tokenizer


@pytest.fixture
def predict(capsys):
    model = create_model("bilstm")
    model.classifier.weight.data *= 1000
    model.config.text_columns, model.config.id2label = ["Subject", "Body"], {"0": "r", "1": "b", "2": "g"}
    model.save_pretrained("model")
    get_tokenizer().save_pretrained("model")

    def run(content, *flags, model="model", encoding="utf-8"):
        Path("rows.csv").write_text(content, encoding)
        main(["predict", model, "rows.csv", *flags])
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    return run


def test_file_row_counts_blank_rows(predict):
    rows = predict("subject,body\nred rose,ruby\n,\n\nsky,\n")
    assert rows[["file_row", "subject"]].to_numpy().tolist() == [[1, "red rose"], [4, "sky"]]
    assert rows.columns[-3:].tolist() == ["p_r", "p_b", "p_g"]
    table_model(np.eye(2, dtype=np.float32), ["no", "yes"], ["a", "b"]).save_pretrained("fnn")
    assert predict("a,b\n1,2\n,\n3,4\n", model="fnn")["file_row"].tolist() == [1, 3]


@pytest.mark.parametrize("content", ["text,other\nred,sky\n", "text,subject\nred,sky\n"])
def test_other_columns_than_the_models_are_read_only_when_named(predict, content):
    with pytest.raises(SystemExit, match=r"lacks .*'Body'.*--text_columns"):
        predict(content)
    assert predict(content, "--text_columns", "text")["text"].tolist() == ["red"]


def test_the_inputs_columns_stay_as_they_are(predict):
    predict('subject,body,label,price,confidence\n"two\nlines",=A1,mine,-1.23456789,007\n', "--threshold", "0")
    main(["predict", "model", "rows.csv", "--output", "out.csv"])
    (row,) = pd.read_csv("out.csv", dtype=str).to_dict("records")
    assert [*row.values()][:6] == ["1", "two\nlines", "'=A1", "mine", "-1.23456789", "007"]
    assert [*row][5:8] == ["confidence", "predicted_label", "new_confidence"]


def test_nested_values_and_long_numbers_stay_whole(predict):
    Path("rows.jsonl").write_text(
        '{"subject": "red", "body": "", "n": 12345678901234567, "m": 2, "tags": [{"name": "é"}]}\n{"subject": "sky"}',
        "utf-8",
    )
    main(["predict", "model", "rows.jsonl", "--output", "out.csv"])
    rows = pd.read_csv("out.csv", dtype=str, na_filter=False)[["n", "m", "tags"]]
    assert rows.to_numpy().tolist() == [["12345678901234567", "2", '[{"name": "é"}]'], ["", "", ""]]


def test_no_class_is_given_below_the_threshold(predict):
    content = "subject,body\nred,rose\nsky,\nlime,moss green\nthe,\n"
    confidence = predict(content)["confidence"]
    rows = predict(content, "--threshold", str(confidence.mean()))
    assert rows["predicted_label"].isna().equals(confidence < confidence.mean())
    assert 0 < rows["predicted_label"].count() < 4


def test_the_encoding_flag(predict):
    assert predict("subject,body\nGröße,\n", "--encoding", "cp850", encoding="cp850")["subject"].tolist() == ["Größe"]


@pytest.mark.parametrize("size", ["-1", "0"])
def test_a_batch_needs_rows(predict, size, capsys):
    with pytest.raises(SystemExit):
        predict("subject,body\nred,sky\n", "--batch_size", size)
    assert f"--batch_size: {size} must be a whole number of 1 or more" in capsys.readouterr().err


def test_an_empty_text_gets_no_class(predict):
    rows = predict("id,subject,body\n1,red,rose\n2, ,\n")
    assert rows.loc[0].notna().all() and rows.loc[1, "predicted_label":].isna().all()


def test_a_carriage_return_does_not_split_a_row(predict):
    rows = predict('subject,body\n"progress 10%\r=1+2",red\n')
    assert rows["subject"].tolist() == ["progress 10%\r=1+2"]


def test_each_chunk_is_written_before_the_next_is_computed(predict, monkeypatch, capsys):
    content = "subject,body\n" + "".join(f"{'red ' * (index % 4)}sky,{index}\n" for index in range(10))
    expected, outputs = predict(content), []
    compute_logits = classifier.compute_text_logits

    def record_output(*arguments):
        outputs.append(capsys.readouterr().out)
        return compute_logits(*arguments)

    monkeypatch.setattr(classifier, "CHUNK_SIZE", 4)
    monkeypatch.setattr(classifier, "compute_text_logits", record_output)
    main(["predict", "model", "rows.csv"])
    outputs.append(capsys.readouterr().out)
    assert [output.count("\n") for output in outputs] == [0, 5, 4, 2]
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO("".join(outputs))), expected)


@pytest.mark.parametrize(
    ("family", "padding_side"), [("bert", "right"), ("roberta", "right"), ("modernbert", "right"), ("llama", "left")]
)
def test_batched_logits_equal_those_of_single_texts(family, padding_side):
    model = create_model(family, initializer_range=0.5).eval()
    model.save_pretrained("model")
    get_tokenizer(padding_side).save_pretrained("model")
    texts = ["red", "the very blue sky of moss", "green lime"]
    expected = torch.cat([model(**get_tokenizer()(text, return_tensors="pt")).logits.softmax(1) for text in texts])
    outputs = classifier.Classifier("model").compute_outputs(pd.DataFrame({"text": texts}))
    assert outputs == pytest.approx(expected.detach().numpy(), abs=1e-5)


def test_probabilities_are_formatted_like_floats(predict):
    predict("subject,body\nred,rose\nsky,\n")
    main(["predict", "model", "rows.csv", "--output", "out.csv"])
    outputs = classifier.Classifier("model").compute_outputs(pd.DataFrame({"text": ["red rose", "sky"]}))
    cells = pd.read_csv("out.csv", dtype=str).filter(like="p_").to_numpy().tolist()
    assert cells == [[f"{value:.4f}" for value in row] for row in outputs]
