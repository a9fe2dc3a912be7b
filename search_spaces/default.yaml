# Finds interactions first; trials then choose how many to use, with the architecture and the recipe.
interactions:
  autofis: {}
  crosses: {}

parameters:
  model: [lr, fm, mlp, deepfm, dcnv2, autofm, autodeepfm]
  embedding_size: [4, 8, 16]
  min_count: [1, 2, 5]
  rates: [true, false]
  counts: [true, false]
  n_crosses: {low: 0, high: 12}
  n_pairs: [0, 8, 32]
  n_triples: [0, 4, 16]
  mlp.width: [64, 128, 256]
  mlp.depth: {low: 1, high: 3}
  mlp.dropout: {low: 0, high: 0.5}
  mlp.batch_norm: [true, false]
  cross.depth: {low: 1, high: 3}
  learning_rate: {low: 0.001, high: 0.02, log: true}
  batch_size: [512, 1024]
  epochs: {low: 3, high: 14, log: true}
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
    embedding_size: 8
    min_count: 2
    rates: true
    counts: true
    n_crosses: 0
    n_pairs: 0
    n_triples: 0
    mlp.width: 128
    mlp.depth: 2
    mlp.dropout: 0.2
    mlp.batch_norm: true
    cross.depth: 2
    learning_rate: 0.003
    batch_size: 512
    epochs: 5
    l2: 0.01
  - {<<: *first, model: deepfm, n_crosses: 12, l2: 0.003}
  - {<<: *first, model: autodeepfm, n_pairs: 8, n_triples: 4, n_crosses: 4}
  - {<<: *first, model: mlp, embedding_size: 16, min_count: 1, n_pairs: 32, n_triples: 16, epochs: 12, l2: 0.03}
  - {<<: *first, model: autofm, n_pairs: 8, n_triples: 4, learning_rate: 0.01, l2: 0.0003}
  - {<<: *first, model: lr, min_count: 1, n_crosses: 12, learning_rate: 0.01, l2: 0.001}
  - {<<: *first, n_crosses: 12, min_count: 1, epochs: 10, l2: 0.001}
  - {<<: *first, model: fm, learning_rate: 0.01, l2: 0.0003}
