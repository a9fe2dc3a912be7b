"""The HTTP server. Only `plan_model` imports the runtime; all else reaches a model through `contract`."""
