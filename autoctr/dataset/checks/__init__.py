"""Faults in a log that stop a search: leaks, steps in the rate, and sentinel values."""
