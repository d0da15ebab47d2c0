"""Small reports for the review page, and servers for them."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from queue import Queue
from threading import Thread
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from datasets import ClassLabel, Dataset

from hf_robusttrainer import LabelReport
from hf_robusttrainer.detection import DetectorOutputs
from hf_robusttrainer.review.server import open_listener, serve_review
from hf_robusttrainer.review.session import ReviewSession

from .support import ROOT, build_trainer, create_model, create_text_dataset
from .task_support import build_task_trainer, create_task_dataset

CLASS_NAMES = ["red", "blue", "green"]
ROW_COUNT = 96
LONG_CLASS_NAMES = [f"a_rather_long_name_for_a_class_about_topic_{number}" for number in range(76)] + ["Café card lost"]


@cache
def get_dataset():
    dataset = create_text_dataset().add_column("id", [f"T-{index}" for index in range(ROW_COUNT)])
    return dataset.cast_column("label", ClassLabel(names=CLASS_NAMES))


@cache
def get_report():
    report = build_trainer("bert", data=get_dataset()).audit()
    return replace(report, dataset_name="colours.csv", settings={"input_file": "colours.csv"})


def get_true_label(index):
    return CLASS_NAMES[get_dataset()[int(index) % ROW_COUNT]["truth"]]


get_task_dataset = cache(create_task_dataset)


@cache
def get_task_report(task):
    return build_task_trainer(task, get_task_dataset(task)).audit()


@cache
def get_77_class_report():
    """Six rows per class. A fifth of the labels are wrong, and each row's text names its true class."""
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.arange(77 * 6) % 77)
    labels = np.where(rng.random(len(truth)) < 0.2, rng.integers(77, size=len(truth)), truth)
    features = rng.normal(size=(77, 16))[truth] + rng.normal(scale=0.2, size=(len(truth), 16))
    dataset = Dataset.from_dict({"features": features.astype(np.float32), "label": labels})
    model = create_model("fnn", num_labels=77, num_features=16, id2label=dict(enumerate(LONG_CLASS_NAMES)))
    report = build_trainer("fnn", data=dataset, parts={"model": model}).audit()
    return assign_columns(report, text=np.array(LONG_CLASS_NAMES)[truth])


def assign_columns(report=None, **columns):
    report = report or get_report()
    return replace(report, rows=report.rows.assign(**columns))


def repeat_report(row_count):
    report, indices = get_report(), np.arange(row_count) % ROW_COUNT
    rows = report.rows.iloc[indices].reset_index(drop=True)
    rows = rows.assign(row=rows.index, id=rows.index.astype(str), fingerprint=rows.index.to_numpy(np.uint64))
    outputs = DetectorOutputs(**{name: values[indices] for name, values in vars(report.detector_outputs).items()})
    return replace(report, rows=rows, detector_outputs=outputs)


def open_session(directory="saved"):
    return closing(ReviewSession(LabelReport.load(directory), Path(directory, "decisions.json")))


@contextmanager
def run_server(directory="saved", port=0):
    """Serve the report in `directory` from a thread, and yield the page's URL."""
    started = Queue()

    async def serve_until_cancelled(session, listener):
        with suppress(asyncio.CancelledError):
            await serve_review(session, listener, lambda url: started.put((url, asyncio.current_task())))

    with open_session(directory) as session, open_listener(port) as listener:
        thread = Thread(target=asyncio.run, args=[serve_until_cancelled(session, listener)])
        thread.start()
        url, task = started.get(timeout=30)
        try:
            yield url
        finally:
            task.get_loop().call_soon_threadsafe(task.cancel)
            thread.join()


@contextmanager
def run_review_command(*arguments, **options):
    """Run the command in a subprocess, and yield the URL that it prints and the process."""
    command = [sys.executable, "-m", "robusttrainer", *arguments, "--no_browser", "--port", "0"]
    options.setdefault("env", os.environ | {"PYTHONPATH": str(ROOT)})
    # A shell's background job ignores SIGINT, and its children would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=restore_sigint, **options) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process
        finally:
            process.kill()


def send_request(url, content=None, **headers):
    request = Request(url, None if content is None else json.dumps(content).encode(), headers)
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return response.read()
