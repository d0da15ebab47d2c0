"""The `single_label` task type."""
