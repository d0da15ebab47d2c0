"""Public datasets and users' tables, as pandas frames."""
