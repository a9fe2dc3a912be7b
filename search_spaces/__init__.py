"""Built-in search spaces, installed as `autoctr.search_spaces`."""
