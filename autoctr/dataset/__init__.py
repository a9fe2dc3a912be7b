"""Splits, and encoded arrays on disk."""
