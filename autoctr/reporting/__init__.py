"""Figures that describe a search."""
