"""From typed cells to ids and signals."""
