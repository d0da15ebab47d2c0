"""Run by `test_hub.py`, because the client reads its endpoint when it is imported."""

import os
from pathlib import Path

import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, pipeline

from robusttrainer.__main__ import main

from .support import build_trainer, create_model, create_table_dataset, create_text_dataset, run_training

data = create_text_dataset().map(lambda row: {"text": f"confidential {row['text']}"})
parts = {
    "eval_dataset": create_text_dataset(12),
    "model": create_model("bilstm", id2label={0: "a|b", 1: "<i>c</i>", 2: "d"}),
}
push_settings = {
    "hub_token": "hf_secret",
    "push_to_hub": True,
    "hub_strategy": "all_checkpoints",
    "hub_always_push": True,
    "save_strategy": "epoch",
}
build_trainer("bilstm", data=data).audit().save("out/audit")
trainer = run_training(
    "bilstm",
    data=data,
    parts=parts,
    hub_model_id="me/bilstm",
    class_prior="data",
    eval_strategy="epoch",
    **push_settings,
)
pushed = AutoModelForSequenceClassification.from_pretrained("me/bilstm")
assert torch.equal(pushed.classifier.weight, trainer.model.classifier.weight)
assert pipeline("text-classification", "me/bilstm", device="cpu")("the red rose ruby")[0]["label"] == "a|b"
trainer.save_model("out/final")

trainer = run_training(output_dir="fnn", hub_model_id="me/fnn")
trainer.label_report().save("fnn/review")
trainer.save_model("fnn/final")
trainer.push_to_hub()
features = torch.tensor(create_table_dataset()["features"][:])
pushed = AutoModelForSequenceClassification.from_pretrained("me/fnn")
assert torch.equal(pushed(features).logits, trainer.model.eval()(features).logits)

run_training(output_dir="refused", hub_model_id="me/refusing", push_to_hub=True)

pd.DataFrame({"text": data["text"][:], "label": data["label"][:]}).drop_duplicates().to_csv("rows.csv")
flags = "--model_name_or_path bilstm --use_cpu --num_train_epochs 1"
flags += " --push_to_hub --hub_model_id me/command --hub_token hf_secret"
Path("work").mkdir()
os.chdir("work")
Path("predictions.csv").write_text("confidential notes")
main(["train", "../rows.csv", "--output_dir", ".", "--hub_strategy", "checkpoint", *flags.split()])
os.chdir("..")
main(["predict", "me/command", "rows.csv", "--output", "predicted.csv"])
