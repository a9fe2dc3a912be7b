# A GPU for each trial if the cluster has any, and otherwise one CPU core.
device: auto
