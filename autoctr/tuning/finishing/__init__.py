"""From finished trials to the models that are handed over."""
