"""The `regression` task type."""
