"""What the paper compares, and at what size."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..results import RESULTS_DIR
from ..tasks import TASKS, Task

BUG_REPORTS, DEFECTS = "herzig_bilstm", "yatish"
# The paper's AUC comes from hard predictions, which makes it balanced accuracy.
METRICS = {"f1": "F-measure", "g_measure": "G-measure", "mcc": "MCC", "balanced_accuracy": "Balanced accuracy"}
RIVALS = {
    "plain": "SCE",
    "co_teaching": "Co-teaching",
    "jocor": "JoCoR",
    "ldam": "LDAM",
    "decoupling": "Decoupling",
    "smote": "SMOTE",
}
COMPARED = RIVALS | {"paper": "paper", "auto": "auto"}
VARIANTS = {"paper_noM": "noM", "paper_noR": "noR", "paper_noC": "noC", "paper": "paper"}
FIRST_FOLD = {method: COMPARED[method] for method in ("plain", "paper", "auto")}
FULL_SETTINGS = {"num_train_epochs": 200, "per_device_train_batch_size": 256, "lr_scheduler_type": "constant"}
FULL_REPEATS = 10
MIDDLE_EPOCHS = 60


@dataclass(frozen=True)
class Protocol:
    tasks: dict[str, Task]
    results: Path
    figures: Path


def _create_long_protocol(task: Task) -> Task:
    return replace(task, settings=task.settings | FULL_SETTINGS, runs=FULL_REPEATS * task.runs)


SHORT = Protocol({name: TASKS[name] for name in (BUG_REPORTS, DEFECTS)}, RESULTS_DIR, RESULTS_DIR.parents[1] / "docs")
FULL = Protocol(
    {name: _create_long_protocol(task) for name, task in SHORT.tasks.items()},
    RESULTS_DIR / "full",
    RESULTS_DIR / "full",
)
MIDDLE = Protocol(
    {
        name: replace(task, settings=task.settings | {"num_train_epochs": MIDDLE_EPOCHS})
        for name, task in FULL.tasks.items()
    },
    RESULTS_DIR / "middle",
    RESULTS_DIR / "middle",
)
