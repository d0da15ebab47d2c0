"""Labels are never scored with weights that were trained on them."""

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import Trainer

from hf_robusttrainer import FNNForTabularClassification

from .support import build_trainer, create_model, get_flagged_rows, get_mislabelled_rows, get_weights, run_training

load_model = FNNForTabularClassification.from_pretrained
MEMORIZING = {"num_train_epochs": 40, "learning_rate": 0.05, "per_device_train_batch_size": 200}


def generate_dataset(seed):
    """The 30 features let a network memorize the 10% of wrong labels."""
    rng, truth = np.random.default_rng(seed), np.arange(200) % 2
    features = (rng.normal(size=(200, 30)) + 2 * (2 * truth[:, None] - 1) * (np.arange(30) < 4)).astype("f")
    return Dataset.from_dict({"features": features, "label": truth ^ (rng.random(200) < 0.1), "truth": truth})


def save_base_model():
    create_model("fnn", num_features=30, num_labels=2, hidden_sizes=[64], dropout=0).save_pretrained("base")


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_model_that_memorized_the_wrong_labels_does_not_confirm_them(is_recorded, method):
    save_base_model()
    dataset, parts = generate_dataset(0), {"model": load_model("base")}
    if is_recorded:
        january = run_training(data=dataset, parts=parts, select_clean=False, refit_head=False, **MEMORIZING)
    else:
        january = run_training("fnn", Trainer, dataset, parts, **MEMORIZING)
    assert (january.predict(dataset).predictions.argmax(1) == dataset["label"][:]).all()
    january.save_model("january")

    fresh, continued = (
        build_trainer(data=dataset, parts={"model": load_model(name)}, method=method) for name in ("base", "january")
    )
    fresh.audit()
    continued.audit()
    assert torch.equal(get_weights(continued), get_weights(january))
    assert len(get_flagged_rows(continued) & get_mislabelled_rows(dataset)) > 0.8 * len(get_mislabelled_rows(dataset))
    assert not is_recorded or get_flagged_rows(continued) == get_flagged_rows(fresh)
    if method == "auto":
        continued.train()
        assert len(get_flagged_rows(continued) & get_mislabelled_rows(dataset)) > 0.8 * len(
            get_mislabelled_rows(dataset)
        )


def test_new_rows_are_scored_with_the_fine_tuned_weights():
    save_base_model()
    run_training(data=generate_dataset(0), parts={"model": load_model("base")}).save_model("january")
    trainer = build_trainer(data=generate_dataset(1), parts={"model": load_model("january")})
    trainer.audit()
    assert not trainer._method.has_seen_labels


def test_a_model_with_a_replaced_module_is_audited_with_its_base_weights():
    save_base_model()
    dataset = generate_dataset(0)
    run_training(data=dataset, parts={"model": load_model("base")}).save_model("january")
    model = load_model("january")
    model.classifier = torch.nn.Linear(64, 3)

    def compute_loss(outputs, labels, num_items_in_batch=None):
        return torch.nn.functional.cross_entropy(outputs.logits, labels)

    trainer = build_trainer(data=dataset, parts={"model": model, "compute_loss_func": compute_loss})
    expected = get_weights(trainer)
    trainer.audit()
    assert torch.equal(get_weights(trainer), expected)
    assert len(get_flagged_rows(trainer) & get_mislabelled_rows(dataset)) > 0.8 * len(get_mislabelled_rows(dataset))
