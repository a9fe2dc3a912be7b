"""What a search stores, and how it is read back."""
