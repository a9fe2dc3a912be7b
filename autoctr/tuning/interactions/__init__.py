"""The first stage of a search: which fields matter together."""
