"""Training and consensus with several label sources, against other ways to aggregate them."""
