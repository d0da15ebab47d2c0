import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hf_robusttrainer import BiLSTMConfig, FNNConfig, train_bilstm_tokenizer
from hf_robusttrainer.backbones import table_model
from hf_robusttrainer.data.demo import demo_issues
from hf_robusttrainer.metrics import ClassificationScores, classification_scores

from .support import create_model, get_tokenizer


def test_default_sizes_are_the_papers():
    assert BiLSTMConfig().hidden_size == 256 and FNNConfig().hidden_sizes == [500, 1000]


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_never_changes_the_bilstms_output(side):
    model, sentences = create_model("bilstm", initializer_range=0.5).eval(), ["red", "", "the very blue sky of moss"]
    padded = get_tokenizer(side)(sentences, padding="max_length", max_length=20, return_tensors="pt")
    alone = torch.cat([model(**get_tokenizer()(text, return_tensors="pt")).logits for text in sentences])
    assert torch.allclose(model(**padded).logits, alone, atol=1e-6)
    assert torch.allclose(model(padded["input_ids"]).logits, alone, atol=1e-6)
    assert not torch.allclose(alone[0], alone[2], atol=1e-3)


def test_the_bilstm_and_its_tokenizer_reload_and_work_in_a_pipeline():
    model = create_model("bilstm", id2label=dict(enumerate("rbg")), initializer_range=0.5).eval()
    model.save_pretrained("saved")
    get_tokenizer().save_pretrained("saved")
    expected = model(**get_tokenizer()("RedRose sky", return_tensors="pt")).logits.softmax(1)[0]
    (actual,) = pipeline("text-classification", "saved", device="cpu")("RedRose sky")
    assert actual == {"label": "rbg"[expected.argmax()], "score": pytest.approx(expected.max().item(), abs=1e-6)}
    assert AutoTokenizer.from_pretrained("saved").tokenize("RedRose") == ["red", "rose"]


def test_the_tokenizer_is_the_same_on_every_process():
    sentences = [f"NullPointerException {text}" for text in demo_issues(size=200)["text"]]
    assert train_bilstm_tokenizer(sentences, 60).get_vocab() == train_bilstm_tokenizer(sentences, 60).get_vocab()


@pytest.mark.parametrize(
    ("secret", "rows"),
    [
        ("4111111111111111", 2),
        ("4111111111111111", 50),
        ("4532 7153 3790 1241", 50),
        ("sk-9fqzx7wvkj3bqy", 50),
        ("deadbeef-cafe-4bad-8fee-facade0decaf", 50),
        ("jqkowalczyk@zyxmail.org", 50),
        ("qzjxkvwqzkjxvwzqjkxwvzq", 50),
        ("Kowalczyk", 4),
        ("Kowalczyk " * 9, 1),
    ],
)
def test_the_vocabulary_holds_words_and_no_secrets(secret, rows):
    ordinary = demo_issues(size=300)["text"].drop_duplicates().tolist()
    secrets = [f"{text} {secret}" for text in ordinary[:rows]]
    copies = [f"{secrets[0]} {number}" for number in range(20)] + secrets * 3
    trained = train_bilstm_tokenizer(ordinary + copies)
    learned = trained.get_vocab().keys() - train_bilstm_tokenizer(ordinary).get_vocab().keys()
    assert not [token for token in learned if len(token) > 2 and token in secret.lower()]
    assert trained.tokenize("The scheduler crashes") == ["the", "scheduler", "crashes"]
    assert trained.unk_token not in trained.tokenize(secret)


def test_the_fnn_saves_its_scaling_and_handles_missing_and_constant_features():
    features = np.array([[1, 5, np.nan], [1000, 5, np.nan], [np.nan, 5, np.nan], [np.inf, 5, np.nan]], np.float32)
    model = table_model(features, ["no", "yes"]).eval()
    model.save_pretrained("saved")
    logits = AutoModelForSequenceClassification.from_pretrained("saved")(torch.tensor(features)).logits
    assert torch.equal(logits, model(torch.tensor(features)).logits) and logits.isfinite().all()
    # The mean of log(1 + 1) and log(1 + 1000) stands in for a missing value, and the other columns count for nothing.
    assert torch.allclose(model(torch.tensor([[2002**0.5 - 1, -7, 3]])).logits[0], logits[2], atol=1e-6)
    assert not torch.allclose(logits[0], logits[1])


def test_metrics_match_a_worked_example():
    # 2 true positives, 1 false negative, 1 false positive and 4 true negatives.
    labels, logits = [1, 1, 1, 0, 0, 0, 0, 0], [[0, margin] for margin in (3, 2, -1, 1, -2, -3, -4, -5)]
    expected = {"f1": 2 / 3, "g_measure": 8 / 11, "mcc": 7 / 15, "auc": 14 / 15, "balanced_accuracy": 11 / 15}
    assert classification_scores(logits, labels) == pytest.approx(expected | {"accuracy": 0.75})
    actual = ClassificationScores(keep_in_memory=True).compute(predictions=logits, references=labels)
    assert actual == classification_scores(logits, labels)
