"""Inspection of the inputs for the report: their text, thumbnails, duplicates and outliers."""
