"""The built-in blocks. Importing a block's module is what makes its kind known."""

from autoctr.models.blocks import across_fields, dense, pairs, simple  # noqa: F401
