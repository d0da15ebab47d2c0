"""What happens inside Trainer's loop: the callback, the stages, head hooks, losses, the refit and checkpoints."""
