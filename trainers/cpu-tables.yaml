# For tables larger than a card: they and their optimiser stay in host memory.
device: gpu
tables: cpu
cpus: 2
