"""What kind of label is predicted, and all that follows from it."""
