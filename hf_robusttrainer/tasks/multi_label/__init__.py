"""The `multi_label` task type."""
