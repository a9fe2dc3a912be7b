"""What a model has learned from, and how other rows differ from that."""
