"""Proposing, running and judging trials."""
