import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from transformers import AutoModelForSequenceClassification, pipeline

from hf_robusttrainer.backbones import text_model
from hf_robusttrainer.models.ngram_blend import fitting
from hf_robusttrainer.models.ngram_blend.modeling_ngram_blend import count_ngrams

from .support import SMALL, TEXT, create_model, create_text_dataset, get_tokenizer, run_python

SENTENCES = ["red red rose", "", "the very blue sky of moss unheard"]


def create_network(family):
    settings = {"initializer_range": 0.5, "num_labels": 3}
    if family == "mpnet":
        return AutoModelForSequenceClassification.from_config(
            transformers.MPNetConfig(**SMALL | TEXT | settings)
        ).eval()
    return create_model(family, **settings).eval()


def create_blend(network, share=0.5):
    rows = create_text_dataset()[:]
    return fitting.blend_with_ngrams(network, rows["input_ids"], np.array(rows["label"]), np.ones(96), share)


def compute_logits(model, side="right"):
    return model(**get_tokenizer(side)(SENTENCES, padding=True, return_tensors="pt")).logits.detach()


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_linear_model_is_scikit_learns_on_unpadded_tokens(side, monkeypatch):
    monkeypatch.setattr(fitting, "BUCKETS_PER_NGRAM", 10**6)

    def to_token_strings(sentences):
        return [" ".join(map(str, row)) for row in get_tokenizer()(sentences)["input_ids"]]

    rows = create_text_dataset()[:]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\d+")
    targets = fitting.TARGET_GAP * np.eye(3)[rows["label"]]
    ridge = Ridge(fitting.PENALTY).fit(vectorizer.fit_transform(to_token_strings(rows["text"])), targets)
    expected = ridge.predict(vectorizer.transform(to_token_strings(SENTENCES)))
    assert compute_logits(create_blend(create_network("bert"), share=1), side).numpy() == pytest.approx(
        expected, abs=0.02
    )


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert", "gpt2", "bilstm"])
def test_the_network_is_unchanged_by_blending_and_by_a_reload(family):
    network = create_network(family)
    network_logits = compute_logits(network)
    model = create_blend(network, share=0.25)
    expected = 0.75 * network_logits + 0.25 * compute_logits(create_blend(network, share=1))
    model.save_pretrained("saved")
    get_tokenizer().save_pretrained("saved")
    for actual in (model, AutoModelForSequenceClassification.from_pretrained("saved")):
        assert torch.allclose(compute_logits(actual), expected, atol=1e-4)
    assert torch.allclose(compute_logits(text_model("saved", [], "abc")[0]), network_logits, atol=1e-4)


def test_it_is_deployed_without_this_package():
    network = create_network("bert")
    network.config.name_or_path = "private/directory"
    (model := create_blend(network)).save_pretrained("saved")
    get_tokenizer().save_pretrained("saved")
    assert "private" not in Path("saved/config.json").read_text()
    script = (
        "import json, sys; sys.modules['hf_robusttrainer'] = None; from transformers import pipeline; "
        "print(json.dumps(pipeline('text-classification', 'saved', trust_remote_code=True)('red red rose')))"
    )
    (actual,) = json.loads(run_python("-c", script, HF_MODULES_CACHE=str(Path("modules").resolve())).stdout)
    assert actual["score"] == pytest.approx(compute_logits(model)[0].softmax(0).max().item(), abs=1e-5)
    assert pipeline("text-classification", "saved")("red red rose")[0]["label"] == actual["label"]


@pytest.mark.parametrize("classes", ["abc", "ab"])
def test_training_continues_from_the_network(classes):
    create_blend(network := create_network("bert")).save_pretrained("saved")
    get_tokenizer().save_pretrained("saved")
    actual = text_model("saved", [], classes)[0]
    assert (
        type(actual) is type(network)
        and actual.name_or_path == "saved"
        and compute_logits(actual).shape[1] == len(classes)
    )
    assert torch.equal(actual.bert.pooler.dense.weight, network.bert.pooler.dense.weight)
    assert 0 < actual.classifier.weight.abs().max() < 5


def test_the_stored_keys_do_not_reveal_what_follows_a_token():
    secret = [20_000, 7, 12_345, 29_000]
    model = fitting.blend_with_ngrams(create_network("bert"), [secret] * 2, np.array([0, 1]), np.ones(2), 1)
    guesses = torch.cartesian_prod(torch.tensor([20_000]), torch.arange(30_000))
    keys, counts = count_ngrams(guesses, torch.ones_like(guesses))
    is_known = model.compute_tfidf(keys, counts)[1][:, -1] > 0
    assert is_known[7] and 500 < is_known.sum() < 1500


def test_rows_that_share_no_ngram_and_a_class_without_rows():
    model = fitting.blend_with_ngrams(create_network("bert"), [[5], [], [7, 8]], np.array([1, 1, 2]), np.ones(3), 1)
    assert compute_logits(model).argsort(1).tolist() == [[0, 2, 1]] * 3
