"""Generated data with known wrong labels, for a first run that needs no download."""

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

NOISE_RATE = 0.2
COMPONENTS = [
    "parser",
    "index writer",
    "connection pool",
    "login page",
    "query cache",
    "scheduler",
    "CSV export",
    "plugin loader",
]
CONTEXTS = [
    "",
    "on Windows",
    "in version 2",
    "for large files",
    "after a restart",
    "behind a proxy",
    "with an empty config",
]
PHRASES = {
    "enhancement": "Add options to the {}|Speed up the {}|Support themes in the {}|Refactor the {}|Allow a custom {}",
    "bug": "The {} crashes|Wrong result from the {}|Memory leak in the {}|The {} hangs|Exception thrown by the {}",
    "question": "How do I set up the {}|Is the {} thread-safe|Where is the {} documented|Can I turn off the {}",
}
ENTITIES = {
    "PER": "Maria|Chen|Anna Novak|Omar Haddad|Priya|John Smith",
    "ORG": "Acme|Globex|Northwind Traders|Initech|Contoso Bank",
    "LOC": "Paris|Lagos|New York|Peru|Hong Kong|Oslo",
}
SENTENCES = [
    "PER joined ORG in LOC last year .",
    "ORG opened an office in LOC .",
    "PER met PER on Monday .",
    "The flight from LOC to LOC was late , said PER .",
    "Shares of ORG fell after PER left .",
]


def _add_label_noise(true_labels: np.ndarray, names: list[str], rng: np.random.Generator) -> dict[str, pd.Categorical]:
    wrong_labels = (true_labels + rng.integers(1, len(names), len(true_labels))) % len(names)
    codes = {
        "label": np.where(rng.random(len(true_labels)) < NOISE_RATE, wrong_labels, true_labels),
        "verified_label": true_labels,
    }
    return {column: pd.Categorical.from_codes(values, pd.Index(names)) for column, values in codes.items()}


def demo_issues(num_classes: int = 2, size: int = 1500) -> pd.DataFrame:
    """Generate issue titles.

    Args:
        num_classes (`int`): 2 or 3.
        size (`int`): The number of rows.

    Returns:
        `pandas.DataFrame`: `text`, a `label` that is wrong in 20% of the rows, and the `verified_label`.

    Example:

    ```python
    issues = demo_issues(num_classes=3)
    ```
    """
    rng, names = np.random.default_rng(0), list(PHRASES)[:num_classes]
    class_weights = np.array([6, 3, 1][:num_classes])
    true_labels = rng.choice(num_classes, size, p=class_weights / class_weights.sum())
    phrases = [rng.choice(PHRASES[names[label]].split("|")) for label in true_labels]
    texts = [f"{phrase.format(rng.choice(COMPONENTS))} {rng.choice(CONTEXTS)}".strip() for phrase in phrases]
    return pd.DataFrame({"text": texts, **_add_label_noise(true_labels, names, rng)})


def demo_files(size: int = 6000) -> pd.DataFrame:
    """Generate metrics of source files in three projects.

    Args:
        size (`int`): The number of rows.

    Returns:
        `pandas.DataFrame`: 12 metrics, `project`, a `label` that is wrong in 20% of the rows, and the `verified_label`.

    Example:

    ```python
    files = demo_files(size=1000)
    ```
    """
    rng = np.random.default_rng(0)
    logs, true_labels = make_classification(size, 12, n_informative=6, weights=[0.8], class_sep=1.5, random_state=0)
    metrics = pd.DataFrame(np.exp(logs / 2 + 3).round(1)).add_prefix("metric_")
    return metrics.assign(
        project=rng.choice(["a", "b", "c"], size), **_add_label_noise(true_labels, ["clean", "defective"], rng)
    )


def demo_sentences(size: int = 1000) -> pd.DataFrame:
    """Generate sentences with named entities.

    Args:
        size (`int`): The number of rows.

    Returns:
        `pandas.DataFrame`: `tokens`, IOB tags as a `label` that misses 20% of the entities, and the `verified_label`.

    Example:

    ```python
    sentences = demo_sentences(size=200)
    ```
    """
    rng, rows = np.random.default_rng(0), []
    for sentence in rng.choice(SENTENCES, size):
        tagged: list[tuple[str, str, str]] = []
        for word in sentence.split():
            if word in ENTITIES:
                name, is_missed = rng.choice(ENTITIES[word].split("|")).split(), rng.random() < NOISE_RATE
                tags = [f"B-{word}"] + [f"I-{word}"] * (len(name) - 1)
                tagged += zip(name, ["O"] * len(name) if is_missed else tags, tags, strict=True)
            else:
                tagged.append((word, "O", "O"))
        rows.append([*map(list, zip(*tagged, strict=True))])
    return pd.DataFrame(rows, columns=["tokens", "label", "verified_label"])
