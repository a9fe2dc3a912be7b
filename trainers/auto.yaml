# A GPU if the cluster has any, and otherwise one CPU core. Four trials share a card, unless the data is large.
device: auto
gpus: 0.25
