"""Label issue detection on arrays. Signals score each label, and a detector turns the scores into a posterior."""

from .interface import DetectionData, LabelIssueDetector, LabelSignal, SignalScores
from .labels import UNLABELLED, BinaryLabelSet, LabelSet, NumericLabelSet
from .posterior import DetectorOutputs, LabelPosterior

__all__ = [
    "UNLABELLED",
    "BinaryLabelSet",
    "DetectionData",
    "DetectorOutputs",
    "LabelIssueDetector",
    "LabelPosterior",
    "LabelSet",
    "LabelSignal",
    "NumericLabelSet",
    "SignalScores",
]
