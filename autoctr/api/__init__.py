"""The public functions, which wire the stages together."""
