# Each trial runs on two cards, which step together.
device: gpu
workers: 2
strategy: sync
