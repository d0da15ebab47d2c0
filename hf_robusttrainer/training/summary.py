"""What a run writes to the log: the kept rows beside each loss, and a summary at the end."""

import re

import numpy as np

from ..detection.estimates import estimate_noise_rate
from ..detection.label_model import LabelModel
from ..review.data_issues import describe_overlap
from ..review.summary import format_headline
from .inspection.inspector import DataInspector
from .methods.base import Method

MAX_LOGGED_CLASSES = 30


def count_kept_rows(method: Method) -> dict[str, int]:
    """Return the kept rows in total and by class. Of many classes, those that lost the most rows are listed."""
    counts = method.labels.counts.cpu().numpy()
    kept_counts = np.array(method.history[-1]["kept"]) if method.history else counts
    class_ids = sorted(np.argsort(kept_counts - counts, kind="stable")[:MAX_LOGGED_CLASSES])
    # Some trackers refuse other characters in a name, or read a slash as a directory.
    names = [re.sub(r"[^\w.-]", "_", method.setup.class_names[class_id]) for class_id in class_ids]
    by_class = {
        f"kept_rows_{name}": int(kept_counts[class_id]) for name, class_id in zip(names, class_ids, strict=True)
    }
    return {"kept_rows": len(method.kept_examples)} | by_class


def describe_choices(method: Method) -> list[str]:
    """Return sentences on what the run decided for the user."""
    sentences = list(dict.fromkeys(method.notes))
    if method.balance == 1:
        sentences.append("The head is fitted for equally likely classes.")
    elif method.balance == 0:
        sentences.append("The head keeps the class frequencies of the training set.")
    elif method.balance is not None:
        sentences.append(
            f"Rare classes were given more weight (class_prior={method.balance:.2g}, where 0 keeps the training "
            "frequencies and 1 makes classes equally likely)."
        )
    if method.decision_thresholds:
        sentences.append("The probability threshold of each class is in model.config.decision_thresholds.")
    return sentences


def describe_run(method: Method, inspector: DataInspector) -> str:
    labels, outputs = method.labels.flat, method.detector_outputs
    flagged = method.posterior.flagged.flatten().nonzero()[:, 0]
    later_flagged_count, later_label_count = method.unscored_counts
    estimate = estimate_noise_rate(LabelModel(outputs, labels)) if outputs and len(labels.sampled_indices) else None
    example_counts = labels.count_examples(flagged), labels.count_examples(labels.labelled_indices)
    first_line = format_headline(
        len(flagged) + later_flagged_count,
        len(labels.labelled_indices) + later_label_count,
        estimate,
        None if later_label_count else example_counts,
    )
    lines = [f"RobustTrainer: {first_line}", *describe_choices(method)]
    if overlap := inspector.evaluation_overlap:
        lines.append(describe_overlap(overlap[0], overlap[1]))
    lines.append(
        "trainer.label_report() has the rows: suspects(20) for the top suspects, to_check(100) to measure the noise."
    )
    return "\n  ".join(lines)
