# Finds interactions first; trials then choose how many to use, with the architecture and the recipe.
interactions:
  autofis: {}
  crosses: {tree_pairs: 12}

strategy:
  max_cost: 2.5

block_spaces: true

parameters:
  model: [mlp, dcnv2, cross > mlp, masknet, finalmlp, ipnn, kpnn, pin, fibinet, lr, trees]
  beside: [none, linear, autofm, fm, fwfm, ffm, kfm, nifm, afm, cin]
  optimiser: [adam, adagrad, ftrl, sgd, rmsprop]
  embedding_size: [4, 8, 16]
  min_count: [1, 2, 5, 20]
  rates: [true, false]
  past: [false, true]
  numbers: [ranks, piecewise]
  side_vectors: true
  cooccurrence: [false, true]
  signal_scale: {low: 0.05, high: 1, log: true}
  input_dropout: [0, 0.2]
  n_features: [32, 16, 8]
  n_crosses: {low: 0, high: 24}
  n_pairs: [0, 8, 32]
  n_triples: [0, 4, 16]
  learning_rate: {low: 0.001, high: 0.02, log: true}
  batch_size: [512, 1024]
  schedule: [cosine, linear, constant]
  averaging: [0, 0.5]
  epochs: {low: 2, high: 24, log: true}
  l2: {low: 0, high: 0.1, log: true}
  weight_decay: [0, 0.3, 1, 2]
  listwise: [0, 1, 4]
  amount_loss: [tweedie, ziln, squared]
  sharing: [bottom, mmoe, ple]
  experts: [2, 4]
  side_weight: {low: 0.1, high: 1, log: true}
  esmm: [true, false]
  trees.leaves: {low: 4, high: 96, log: true}
  trees.learning_rate: {low: 0.04, high: 0.15, log: true}
  trees.min_rows: {low: 10, high: 200, log: true}
  trees.column_share: {low: 0.1, high: 0.7, log: true}
  trees.l2: {low: 1, high: 200, log: true}
  trees.random_splits: [false, true]

with_history:
  history.encoder: [recent, mean, sum, din, dien, transformer]
  # DIEN and the Transformer take three times as long for each event, so they keep the default length.
  history.length: {choices: [8, 16, 48], when: {history.encoder: [recent, mean, sum, din]}}
  history.contrast: {low: 0, high: 10, log: true}
  history.softmax: [false, true]
  embedding_size: [16, 32, 64]
  epochs: {low: 1.5, high: 6, log: true}

# A promoted trial is wider and has more ids. Its passes are fewer, though they see more rows in all.
growth:
  epochs: {power: -0.6, limit: 1}
  batch_size: {power: 0.3, limit: 8192}
  min_count: {power: 0.5, limit: 100}
  mlp.width: {power: 0.25, limit: 1024}
  mask.width: {power: 0.25, limit: 512}
  trees.leaves: {power: 0.25, limit: 512}

# The penalties that suit a small table would keep a large one from learning.
data_growth:
  l2: {power: -2.5, limit: 0.00001}
  weight_decay: {power: -0.5, limit: 0.1}
  batch_size: {power: 0.5, limit: 2048}

# `make bench-portfolio` gave this order. The first three need not wait for the interactions.
start:
  - &quick_trees
    model: trees
    past: false
    listwise: 0
    n_features: 32
    n_crosses: 0
    trees.leaves: 16
    trees.learning_rate: 0.15
    trees.min_rows: 50
    trees.column_share: 0.4
    trees.l2: 20
    trees.random_splits: false
  - &plain
    model: mlp
    beside: none
    optimiser: adam
    embedding_size: 16
    min_count: 5
    rates: true
    past: false
    listwise: 0
    numbers: ranks
    cooccurrence: false
    signal_scale: 0.2
    input_dropout: 0
    n_features: 32
    n_crosses: 0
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
    learning_rate: 0.006
    batch_size: 1024
    schedule: cosine
    averaging: 0
    epochs: 8
    l2: 0.01
    weight_decay: 1
    amount_loss: tweedie
    sharing: bottom
    experts: 2
    side_weight: 0.5
    esmm: true
  - {<<: *plain, beside: fm, min_count: 1, epochs: 12}
  - <<: *plain
    model: dcnv2
    beside: autofm
    embedding_size: 8
    cooccurrence: true
    signal_scale: 0.5
    n_crosses: 24
    n_pairs: 8
    n_triples: 4
    epochs: 6
    l2: 0.02
    sharing: mmoe
    amount_loss: ziln
  - <<: *plain
    model: masknet
    embedding_size: 8
    past: true
    listwise: 1
    numbers: piecewise
    signal_scale: 0.3
    n_crosses: 13
    batch_size: 512
    epochs: 5
    sharing: mmoe
  - <<: *plain
    beside: fm
    embedding_size: 8
    rates: false
    signal_scale: 1
    n_pairs: 32
    n_triples: 4
    mlp.depth: 1
    schedule: constant
    epochs: 5
    weight_decay: 0
  - &gated {<<: *plain, beside: autofm, signal_scale: 1, n_crosses: 24, n_pairs: 8, n_triples: 4, epochs: 12, sharing: ple}
  - &unrated
    <<: *plain
    beside: autofm
    min_count: 2
    rates: false
    cooccurrence: true
    signal_scale: 1
    n_crosses: 13
    n_pairs: 32
    epochs: 6
    l2: 0.003
  - {<<: *quick_trees, past: true, listwise: 1, n_crosses: 13, trees.learning_rate: 0.06}
  - {<<: *unrated, min_count: 1, cooccurrence: false, epochs: 5, weight_decay: 0}
  - {<<: *quick_trees, n_crosses: 24, trees.leaves: 32, trees.learning_rate: 0.1, trees.column_share: 0.7, trees.random_splits: true}
  - {<<: *plain, model: dcnv2, embedding_size: 8, past: true, epochs: 6, l2: 0.02}
  - {<<: *quick_trees, n_crosses: 13, trees.leaves: 48, trees.learning_rate: 0.04, trees.column_share: 0.15, trees.l2: 100}
  - {<<: *gated, model: lr, learning_rate: 0.01, batch_size: 512, embedding_size: 8, epochs: 5, l2: 0.0003, weight_decay: 0, sharing: bottom}
  - {<<: *plain, beside: fm, min_count: 2, signal_scale: 1, l2: 0.006, weight_decay: 0, amount_loss: squared, esmm: false}

start_with_history:
  - *quick_trees
  - &reader
    <<: *plain
    history.encoder: recent
    history.length: 16
    history.contrast: 3
    history.softmax: true
    embedding_size: 64
    min_count: 2
    signal_scale: 1
    mlp.width: 64
    learning_rate: 0.01
    epochs: 3
    l2: 0.0003
    weight_decay: 0
  - {<<: *reader, history.encoder: mean, beside: fm, history.contrast: 0, embedding_size: 16, n_crosses: 13, l2: 0.001}
  - {<<: *reader, history.encoder: din, embedding_size: 32}
  - {<<: *reader, history.encoder: dien, embedding_size: 32, epochs: 2}
  - {<<: *reader, history.encoder: transformer, embedding_size: 32, epochs: 2}
  - {<<: *reader, history.contrast: 10, history.length: 48, epochs: 6, l2: 0.001}
  - {<<: *reader, history.encoder: sum, model: dcnv2, history.contrast: 0.3, embedding_size: 16, n_crosses: 13, l2: 0.003}
  - {<<: *reader, history.encoder: mean, model: masknet, embedding_size: 32}
