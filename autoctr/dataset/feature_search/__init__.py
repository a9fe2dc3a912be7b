"""Proposes features from a row's times, text, request and other tables, and keeps those that help."""
