# One core for each trial. Small trials in parallel use cores better than threads do.
device: cpu
