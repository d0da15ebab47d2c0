"""From the user's dataset and collator to batches that carry their example indices."""
