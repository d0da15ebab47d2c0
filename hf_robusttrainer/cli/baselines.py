"""The TF-IDF baseline: a class-weighted linear model of words and word pairs."""

import warnings

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from ..tasks.base.scoring import Scorer

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
WORD_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"
INVERSE_PENALTIES = (0.3, 3.0, 30.0)
VALIDATION_FRACTION = 0.2
# These bound the baseline's time and memory. One linear model is fitted for each class.
MAX_CHARACTERS = 20_000
MAX_COEFFICIENT_COUNT = 20_000_000
MAX_ROW_CLASS_PAIRS = 10_000_000
MAX_TUNING_ROW_CLASS_PAIRS = 1_000_000


def get_max_baseline_rows(scorer: Scorer) -> int:
    """Return the most training rows that the baseline is fitted to."""
    return MAX_ROW_CLASS_PAIRS // len(scorer.class_names)


def _select_inverse_penalty(scorer: Scorer, features: np.ndarray, labels: np.ndarray) -> float:
    """Select the value that scores best on a validation split of the training rows."""
    if len(labels) * len(scorer.class_names) > MAX_TUNING_ROW_CLASS_PAIRS:
        return INVERSE_PENALTIES[1]
    train_features, validation_features, train_labels, validation_labels = train_test_split(
        features, labels, test_size=VALIDATION_FRACTION, random_state=0
    )

    def compute_validation_score(inverse_penalty: float) -> float:
        model = scorer.create_linear_model(inverse_penalty).fit(train_features, train_labels)
        return scorer.compute_main_score(_predict(model, validation_features, labels), validation_labels)

    return max(INVERSE_PENALTIES, key=compute_validation_score)


def _predict(model: object, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """scikit-learn drops the second axis of a multi-label target that has one class."""
    return model.predict(features).reshape(-1, *labels.shape[1:])  # type: ignore[attr-defined]


def predict_with_tfidf(
    scorer: Scorer, train_texts: pd.Series, train_labels: np.ndarray, texts: pd.Series
) -> np.ndarray | None:
    """Fit the baseline to the training rows, and return its predictions for `texts`.

    Returns:
        `numpy.ndarray`, or `None` if no word occurs in two training rows.
    """
    indices = np.sort(np.random.default_rng(0).permutation(len(train_labels))[: get_max_baseline_rows(scorer)])
    vectorizer = TfidfVectorizer(
        token_pattern=WORD_PATTERN,
        ngram_range=(1, 2),
        min_df=2,
        max_features=MAX_COEFFICIENT_COUNT // len(scorer.class_names),
        sublinear_tf=True,
    )
    try:
        features = vectorizer.fit_transform(train_texts.iloc[indices].str.slice(stop=MAX_CHARACTERS))
    except ValueError:
        return None
    labels = train_labels[indices]
    # scikit-learn warns of a class that is absent from the validation split's training part.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = scorer.create_linear_model(_select_inverse_penalty(scorer, features, labels)).fit(features, labels)
    return _predict(model, vectorizer.transform(texts.str.slice(stop=MAX_CHARACTERS)), labels)
