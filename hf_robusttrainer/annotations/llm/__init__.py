"""A language model as a source of annotations: its prompt, its backends and its answer cache."""
