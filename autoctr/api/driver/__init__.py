"""The process that takes one search through its stages."""
