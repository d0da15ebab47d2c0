"""Writing a copy of a user's file in which labels are changed, and nothing else."""
