"""From typed values to ids and signals. Each kind of `Feature` has one file."""
