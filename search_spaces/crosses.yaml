# An actor-critic policy finds crosses of 2 to 4 fields; trials choose how many of them to use.
extends: default

interactions:
  crosses: {method: rl}

parameters:
  model: [lr, fm, mlp, deepfm, dcnv2]
  optimiser: null
  n_pairs: null
  n_triples: null

data_growth:
  l2: {power: -2.5, limit: 0.00001}

start:
  - {model: lr, n_crosses: 12, rates: true, learning_rate: 0.01, l2: 0.001}
  - {model: deepfm, n_crosses: 12, rates: true, learning_rate: 0.003, l2: 0.003}
