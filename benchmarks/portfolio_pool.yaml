# The recipes from which `make bench-portfolio` chooses: those below, and then seeded draws.
extends: default

parameters:
  model: [mlp, dcnv2, cross > mlp, masknet, finalmlp, ipnn, lr]
  beside: [none, linear, autofm, fm]
  optimiser: adam
  learning_rate: {low: 0.002, high: 0.015, log: true}
  epochs: {low: 3, high: 10, log: true}
  l2: {low: 0.0003, high: 0.05, log: true}
  mlp.width: [64, 128]

start:
  - &first
    model: dcnv2
    beside: none
    optimiser: adam
    embedding_size: 8
    min_count: 5
    rates: true
    numbers: ranks
    input_dropout: 0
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
  - &gated
    <<: *first
    model: mlp
    beside: autofm
    embedding_size: 16
    n_pairs: 32
    learning_rate: 0.006
    batch_size: 1024
    epochs: 8
    l2: 0.02
  - {<<: *first, model: mlp, beside: autofm, n_pairs: 8, n_triples: 4, n_crosses: 4}
  - {<<: *first, model: lr, beside: autofm, n_pairs: 8, n_triples: 4, learning_rate: 0.01, l2: 0.0003}
  - {<<: *gated, min_count: 2, n_triples: 16, mlp.norm: none, epochs: 16, l2: 0.006}
  - {<<: *first, model: masknet, learning_rate: 0.006, numbers: piecewise}
  - {<<: *first, model: mlp, beside: fm, min_count: 2, l2: 0.0003}
  - {<<: *gated, beside: none, min_count: 1, n_crosses: 0, n_triples: 16, epochs: 10, l2: 0.03}
  - {<<: *first, model: finalmlp, schedule: constant, averaging: 0.5, numbers: piecewise}
  - {<<: *first, model: lr, min_count: 1, learning_rate: 0.01, l2: 0.001}
  - {<<: *first, numbers: piecewise, input_dropout: 0.2}
  - {<<: *gated, model: finalmlp, schedule: constant, averaging: 0.5, epochs: 10, l2: 0.01}
  - {<<: *first, n_crosses: 0}
  - {<<: *gated, beside: fm, n_crosses: 0, n_pairs: 0, min_count: 2, l2: 0.006}
  - {<<: *first, model: masknet, n_crosses: 0, learning_rate: 0.006, input_dropout: 0.2, numbers: piecewise}
  - {<<: *first, model: lr, beside: fm, rates: false, min_count: 1, learning_rate: 0.01, epochs: 8, l2: 0.003}
  - {<<: *gated, rates: false, min_count: 1, epochs: 10, l2: 0.003}
  - &trees
    model: trees
    n_crosses: 13
    trees.leaves: 16
    trees.learning_rate: 0.06
    trees.min_rows: 50
    trees.column_share: 0.4
    trees.l2: 20
    trees.random_splits: false
  - {<<: *trees, n_crosses: 0, trees.learning_rate: 0.15}
  - {<<: *trees, trees.leaves: 64, trees.column_share: 0.25, trees.random_splits: true}
  - {<<: *trees, trees.leaves: 6, trees.learning_rate: 0.1, trees.column_share: 0.2}
  - {<<: *trees, trees.leaves: 48, trees.learning_rate: 0.04, trees.column_share: 0.15, trees.l2: 100}
  - {<<: *trees, trees.leaves: 32, trees.learning_rate: 0.1, trees.column_share: 0.7, trees.random_splits: true}
  - {<<: *trees, trees.leaves: 24, trees.min_rows: 10, trees.column_share: 0.2, trees.l2: 2}
