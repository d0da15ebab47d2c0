"""The `tokens` task type."""
