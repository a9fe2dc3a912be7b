# Finds interactions first; trials then choose how many to use, with the architecture and the recipe.
interactions:
  autofis: {}
  crosses: {}

strategy:
  max_cost: 2.5

block_spaces: true

parameters:
  model: [mlp, dcnv2, cross > mlp, ipnn, masknet, finalmlp, fm, lr, autofm, pin, kpnn, fibinet, autoint, ccpm]
  beside: [none, linear, fm, autofm, fwfm, ffm, kfm, nifm, afm, cin]
  optimiser: [adam, adagrad, ftrl, sgd, rmsprop, lamb]
  embedding_size: [4, 8, 16]
  min_count: [1, 2, 5, 20]
  rates: [true, false]
  numbers: [ranks, piecewise]
  n_crosses: {low: 0, high: 13}
  n_pairs: [0, 8, 32]
  n_triples: [0, 4, 16]
  learning_rate: {low: 0.001, high: 0.02, log: true}
  batch_size: [512, 1024]
  schedule: [cosine, linear, constant]
  averaging: [0, 0.5]
  epochs: {low: 2, high: 10, log: true}
  l2: {low: 0.00001, high: 0.1, log: true}

large_data:
  min_count: [2, 5, 20]
  n_crosses: {low: 0, high: 4}
  learning_rate: {low: 0.0005, high: 0.005, log: true}
  batch_size: [2048, 4096]
  epochs: {low: 1, high: 2}
  l2: 0
  row_decay: {low: 0.001, high: 1, log: true}

start:
  - &first
    model: dcnv2
    beside: none
    optimiser: adam
    embedding_size: 8
    min_count: 5
    rates: true
    numbers: ranks
    n_crosses: 13
    n_pairs: 0
    n_triples: 0
    mlp.width: 128
    mlp.depth: 2
    mlp.dropout: 0.2
    mlp.norm: batch
    cross.depth: 2
    mask.width: 64
    mask.depth: 2
    mask.dropout: 0.2
    streams.width: 64
    streams.dropout: 0.2
    streams.norm: batch
    learning_rate: 0.003
    batch_size: 512
    schedule: cosine
    averaging: 0
    epochs: 5
    l2: 0.01
  - {<<: *first, model: mlp, beside: fm, min_count: 2, l2: 0.002}
  - {<<: *first, model: mlp, beside: autofm, n_pairs: 8, n_triples: 4, n_crosses: 4}
  - {<<: *first, model: autofm, n_pairs: 8, n_triples: 4, learning_rate: 0.01, l2: 0.0003}
  - {<<: *first, model: masknet, learning_rate: 0.006, numbers: piecewise}
  - {<<: *first, model: lr, min_count: 1, learning_rate: 0.01, l2: 0.001}
  - {<<: *first, model: mlp, embedding_size: 16, min_count: 1, n_pairs: 32, n_triples: 16, epochs: 10, l2: 0.03, n_crosses: 0}
  - {<<: *first, model: fm, embedding_size: 16, min_count: 2, learning_rate: 0.01, epochs: 10, l2: 0.0003}
  - {<<: *first, model: cross > mlp, min_count: 20, learning_rate: 0.01, l2: 0.05}
  - {<<: *first, model: finalmlp, schedule: constant, averaging: 0.5, numbers: piecewise}
