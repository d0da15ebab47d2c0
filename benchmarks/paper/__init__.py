"""The experiments of RobustTrainer (ASE'22), beside its published figures."""
