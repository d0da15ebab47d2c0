"""The base classes of the components of a task type."""
