"""From a typed spec to a network that maps a batch to logits."""
