"""The names of the dataset columns that hold labels and their review."""

LABEL_NAMES = ("labels", "label")
WORD_COLUMN_NAMES = ("tokens", "words")
GOLD_LABEL_COLUMN = "verified_label"
VERIFIED_COLUMN = "label_verified"
BEFORE_REVIEW_COLUMN = "label_before_review"
SAMPLING_PROBABILITY_COLUMN = "label_check_chance"
ANNOTATIONS_COLUMN = "label_annotations"
DISCARDED_ROWS_COLUMN = "label_discarded_rows"
# The columns that `apply_decisions` and `add_annotations` write. They are never inputs of a model.
REVIEW_COLUMNS = (
    VERIFIED_COLUMN,
    BEFORE_REVIEW_COLUMN,
    SAMPLING_PROBABILITY_COLUMN,
    ANNOTATIONS_COLUMN,
    DISCARDED_ROWS_COLUMN,
)
