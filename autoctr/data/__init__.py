"""From files to a schema, an encoder and arrays on disk."""
