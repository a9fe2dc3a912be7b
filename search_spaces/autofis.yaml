# AutoFM and AutoDeepFM. Each trial searches its own gates, and then trains again with the open ones.
extends: default

interactions:
  autofis: {}

parameters:
  model: [autofm, autodeepfm]
  optimiser: null
  gates.order: [2, 3]
  gates.threshold: {low: 0.7, high: 3, log: true}
  n_crosses: null
  n_pairs: null
  n_triples: null

data_growth:
  l2: {power: -2.5, limit: 0.00001}

start:
  - {model: autofm, gates.order: 3, gates.threshold: 1, rates: true, learning_rate: 0.01, l2: 0.001}
  - {model: autodeepfm, gates.order: 2, gates.threshold: 1, rates: true, learning_rate: 0.003, l2: 0.01}
