"""The `soft_labels` task type."""
