"""Faults in a log that stop a search."""
