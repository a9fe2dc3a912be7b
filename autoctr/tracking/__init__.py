"""Mirrors a search into MLflow. No other package imports it."""
