"""One reader for each file format. `formats.open_table` picks among them."""
