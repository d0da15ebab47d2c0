"""Run by `test_processes.py` as two machines, each of which sees only its own folder."""

import os
import shutil

import torch

from hf_robusttrainer import LabelReport

from .support import build_trainer, get_weights

os.mkdir(directory := f"machine-{os.environ['RANK']}")
os.chdir(directory)
for run in ("unbroken", "resumed"):
    trainer = build_trainer("bert", save_strategy="steps", save_steps=5, save_on_each_node=True)
    trainer.train(resume_from_checkpoint=run == "resumed")
    trainer.save_model(run)
    torch.save((get_weights(trainer), torch.tensor(LabelReport.load(run).rows["score"])), f"{run}.pt")
    shutil.rmtree("out/checkpoint-9")
