"""The encrypted state file, and the digest of the training inputs that its key is derived from."""

import pickle
import random
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from datasets import Dataset, concatenate_datasets
from PIL import Image

from hf_robusttrainer.data import arrow
from hf_robusttrainer.saving import state_file
from hf_robusttrainer.saving.digest import compute_input_digest
from hf_robusttrainer.saving.directories import get_user_directory
from hf_robusttrainer.saving.state_file import KeyMaterial, read_header, read_state, write_state

PATH = Path("state.safetensors")
FEATURES = np.random.default_rng(0).normal(size=(700, 4)).astype(np.float32)


class AugmentedDataset(torch.utils.data.Dataset):
    def __init__(self, features, get_noise=lambda: 0, get_label=lambda: 0):
        self.features, self.get_noise, self.get_label = features, get_noise, get_label

    def __len__(self):
        return len(self.features)

    def __getitem__(self, index):
        features = torch.tensor(self.features[index]) + self.get_noise()
        return {"features": features, "attention_mask": [1, 1], "label": self.get_label()}


def create_key_material(features=FEATURES, **options):
    return KeyMaterial(compute_input_digest(AugmentedDataset(features, **options)))


def change_one_value(index):
    features = FEATURES.copy()
    features[index, 2] += 1
    return features


def test_state_round_trips_in_chunks_and_is_not_readable(monkeypatch):
    monkeypatch.setattr(state_file, "CHUNK_BYTES", 50)
    tensors = {
        "tokens": torch.tensor([*b"my pin is 482913"], dtype=torch.uint8),
        "transposed": torch.arange(60.0).view(6, 10).T,
        "one_strided": torch.arange(6.0).view(1, 6)[:, 3],
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 3),
        "mask": torch.tensor([True, False]),
        "half": torch.ones(3, dtype=torch.bfloat16, requires_grad=True),
    }
    values = {"ids": ["ann@example.org"], "step": None}
    write_state(PATH, {"method": "auto"}, tensors | values, create_key_material())
    assert not [secret for secret in (b"482913", b"ann@example.org", b"tokens") if secret in PATH.read_bytes()]
    header, state = read_state(PATH, create_key_material())
    assert header == read_header(PATH) and header["method"] == "auto"
    torch.testing.assert_close({name: state.pop(name) for name in tensors}, tensors, rtol=0, atol=0)
    assert state == values


def test_other_inputs_and_damaged_files_are_refused():
    write_state(PATH, {}, {"scores": torch.ones(100)}, create_key_material())
    with pytest.raises(ValueError, match="written for other training data"):
        read_state(PATH, create_key_material(change_one_value(1)))
    content = PATH.read_bytes()
    for damaged in (content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        PATH.write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            read_state(PATH, create_key_material())


def test_key_is_derived_once_and_salted_for_each_run():
    first, second = create_key_material(), create_key_material()
    assert first.derive_key(first.parameters) is first.derive_key(first.parameters)
    assert first.derive_key(first.parameters) != second.derive_key(second.parameters)


def test_arrow_digest_ignores_the_storage_layout(monkeypatch):
    dataset = Dataset.from_dict(
        {"features": FEATURES, "text": [None if n % 9 else f"row {n}" for n in range(700)], "meta": [{"a": [1]}] * 700}
    ).shuffle(seed=0)
    expected = compute_input_digest(dataset)
    flat = dataset.flatten_indices()
    chunked = concatenate_datasets([flat.select(range(13)), flat.select(range(13, 700))])
    assert compute_input_digest(chunked.with_format("torch")) == expected
    assert compute_input_digest(dataset.shuffle(seed=1)) != expected
    monkeypatch.setattr(arrow, "MAX_MATERIALIZED_BYTES", 0)
    assert compute_input_digest(dataset) == expected


def create_image_dataset(features):
    images = [Image.fromarray(row.view(np.uint8).reshape(4, 4)) for row in features[:5]]
    return Dataset.from_dict({"image": images}).cast_column("image", datasets.Image())


@pytest.mark.parametrize(
    "create_dataset",
    [
        lambda features: Dataset.from_dict({"features": features}),
        lambda features: Dataset.from_dict({"text": [str(row) for row in features]}).with_transform(lambda rows: rows),
        lambda features: Dataset.from_dict({"n": range(700)}).with_transform(lambda rows: {"x": features[rows["n"]]}),
        create_image_dataset,
        lambda features: [(Image.fromarray(row[None]), 0) for row in features],
        lambda features: [{"features": row.tolist(), "label": 0} for row in features],
        lambda features: AugmentedDataset(features, lambda: torch.rand(()) + np.random.rand(), random.random),
        lambda features: AugmentedDataset(features, get_label=np.random.default_rng().random),
    ],
    ids=["arrow", "transform", "indices", "images", "tuples", "stream_rows", "augmented", "sampled_labels"],
)
def test_digest_is_reproducible_and_covers_every_example(create_dataset):
    def get_generator_states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))

    states = get_generator_states()
    expected = compute_input_digest(create_dataset(FEATURES))
    assert expected.covers_inputs and get_generator_states() == states
    torch.rand(1), np.random.rand(), random.random()
    assert compute_input_digest(create_dataset(FEATURES)) == expected
    # Example 3 is not in the sample that is fetched twice.
    assert compute_input_digest(create_dataset(change_one_value(3))) != expected


def test_irreproducible_inputs_need_the_user_key():
    def create_unseeded_key_material():
        return create_key_material(get_noise=np.random.default_rng().random)

    write_state(PATH, {}, {"step": 4}, create_unseeded_key_material())
    assert read_state(PATH, create_unseeded_key_material())[1] == {"step": 4}
    shutil.rmtree(get_user_directory())
    with pytest.raises(FileNotFoundError, match=r"checkpoint\.key is missing"):
        read_state(PATH, create_unseeded_key_material())
