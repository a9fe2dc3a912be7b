"""Tables, and what their cells mean: keys, numbers, times, lists and labels. It reads no file."""
