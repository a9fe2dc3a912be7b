"""The model folder: saving it, loading it and scoring raw rows."""
