"""Annotations of examples: their store, example identity, and decisions files."""
