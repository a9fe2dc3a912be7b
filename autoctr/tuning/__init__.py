"""What is searched, how trials are proposed and judged, and the record of a search."""
