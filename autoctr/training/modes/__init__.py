"""Other ways to take a step: on a divided table, through servers, in stages, or as a CUDA graph."""
