"""Saving models and checkpoints. A model's directory holds one complete model and no training data."""
