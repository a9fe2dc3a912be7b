"""The train/test split, and what it respects: the time column, requests and duplicates."""
