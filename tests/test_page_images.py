"""The thumbnails that a report of images holds for the review page."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset, Image
from PIL import Image as Pillow

from hf_robusttrainer import LabelReport
from hf_robusttrainer.training.inspection.thumbnails import MAX_SIDE

from .page_support import get_report
from .support import build_trainer, create_noisy_labels, run_training


def create_image_dataset():
    """Return a dataset of image files whose colour is their true class, without and with its transform."""
    truth, labels, _ = create_noisy_labels()
    paths = [Path("photos", "abc"[label], f"{index}.png").resolve() for index, label in enumerate(labels)]
    for path, class_id in zip(paths, truth, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Pillow.new("RGB", (500, 20), ("red", "lime", "blue")[class_id]).save(path)

    def convert_images(batch):
        pixels = [torch.tensor(np.array(image.resize((4, 4))) / 255).permute(2, 0, 1) for image in batch["image"]]
        return {"pixel_values": [values.float() for values in pixels], "label": batch["label"]}

    dataset = Dataset.from_dict({"image": list(map(str, paths)), "label": labels, "truth": truth})
    dataset = dataset.cast_column("image", Image()).shuffle(0)
    dataset.info.dataset_name = "photos"
    return dataset, dataset.with_transform(convert_images)


def get_dominant_channels(report):
    images = [Pillow.open(io.BytesIO(thumbnail)) for thumbnail in report.load_thumbnails(list(range(96)))]
    return [int(np.array(image).mean((0, 1)).argmax()) for image in images]


@pytest.mark.parametrize("is_report_saved_first", [True, False])
def test_thumbnails_and_file_names_reach_the_report_and_not_the_models_directory(is_report_saved_first):
    dataset, transformed = create_image_dataset()
    trainer = run_training("vit", data=transformed, remove_unused_columns=False, num_train_epochs=1)
    steps = [trainer.label_report().save, trainer.save_model]
    for save in steps if is_report_saved_first else reversed(steps):
        save("model")
    report = LabelReport.load("model-report")
    assert not {path.name for path in Path("model").iterdir()} & {path.name for path in Path("model-report").iterdir()}
    assert get_dominant_channels(report) == dataset["truth"][:] and report.dataset_name == "photos"
    expected_name = Path(dataset[5]["image"].filename).relative_to(Path("photos").resolve()).as_posix()
    assert report.rows["text"][5] == expected_name
    assert Pillow.open(io.BytesIO(report.load_thumbnails([0])[0])).width == MAX_SIDE


def test_pixel_values_replace_missing_images_and_a_later_report_deletes_the_thumbnails():
    build_trainer("vit").audit().save("saved")
    assert get_dominant_channels(LabelReport.load("saved")) == create_noisy_labels()[0].tolist()
    get_report().save("saved")
    assert LabelReport.load("saved").load_thumbnails is None
