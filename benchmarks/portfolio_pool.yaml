# The recipes from which `make bench-portfolio` chooses.
extends: default

start:
  - &quick_trees
    model: trees
    n_crosses: 0
    trees.leaves: 16
    trees.learning_rate: 0.15
    trees.min_rows: 50
    trees.column_share: 0.4
    trees.l2: 20
    trees.random_splits: false
  - &trees {<<: *quick_trees, n_crosses: 13, trees.learning_rate: 0.06}
  - {<<: *trees, trees.leaves: 32, trees.learning_rate: 0.1, trees.column_share: 0.7, trees.random_splits: true}
  - {<<: *trees, trees.leaves: 48, trees.learning_rate: 0.04, trees.column_share: 0.15, trees.l2: 100}
  - &plain
    model: dcnv2
    beside: none
    optimiser: adam
    embedding_size: 8
    min_count: 5
    rates: true
    numbers: ranks
    cooccurrence: false
    signal_scale: 1
    input_dropout: 0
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
    learning_rate: 0.003
    batch_size: 512
    schedule: cosine
    averaging: 0
    epochs: 5
    l2: 0.01
    weight_decay: 0
  - &decayed {<<: *plain, signal_scale: 0.2, weight_decay: 1, learning_rate: 0.006, batch_size: 1024, epochs: 6, l2: 0.02}
  - &wide {<<: *decayed, model: mlp, embedding_size: 16, epochs: 8, l2: 0.01}
  - {<<: *wide, beside: fm, min_count: 2, signal_scale: 1, weight_decay: 0, l2: 0.006}
  - &gated {<<: *wide, beside: autofm, n_crosses: 24, n_pairs: 8, n_triples: 4, epochs: 12}
  - {<<: *gated, signal_scale: 1}
  - {<<: *gated, weight_decay: 0}
  - {<<: *gated, learning_rate: 0.003, batch_size: 512, signal_scale: 0.1, l2: 0.005, n_crosses: 4}
  - {<<: *gated, rates: false, min_count: 1, n_pairs: 32, n_triples: 0, signal_scale: 1, weight_decay: 0, epochs: 10, l2: 0.003}
  - {<<: *gated, rates: false, min_count: 2, signal_scale: 0.3, epochs: 10, l2: 0.006}
  - {<<: *gated, min_count: 2, n_pairs: 32, n_triples: 16, mlp.norm: none, signal_scale: 1, weight_decay: 0, epochs: 16, l2: 0.006}
  - {<<: *gated, model: finalmlp, n_pairs: 32, n_triples: 0, signal_scale: 1, weight_decay: 0, schedule: constant, averaging: 0.5, epochs: 10}
  - &small {<<: *gated, embedding_size: 8, learning_rate: 0.003, batch_size: 512, epochs: 5}
  - {<<: *small, mlp.width: 256, mlp.dropout: 0.5, numbers: piecewise, signal_scale: 0.3}
  - {<<: *small, model: finalmlp, signal_scale: 0.3, weight_decay: 2}
  - {<<: *small, model: lr, signal_scale: 1, weight_decay: 0, learning_rate: 0.01, l2: 0.0003}
  - {<<: *small, model: masknet, beside: none, n_pairs: 0, n_triples: 0, signal_scale: 0.3, learning_rate: 0.006, numbers: piecewise}
  - {<<: *decayed, beside: autofm, n_crosses: 13, n_pairs: 8, n_triples: 4}
  - <<: *small
    model: cross > mlp
    embedding_size: 4
    min_count: 1
    numbers: piecewise
    signal_scale: 1
    n_triples: 16
    cross.depth: 3
    mlp.width: 64
    mlp.depth: 1
    mlp.norm: layer
    weight_decay: 0.3
  - {<<: *wide, beside: fm, embedding_size: 16, min_count: 1, epochs: 12}
  - {<<: *wide, beside: fm, rates: false, embedding_size: 8, n_pairs: 32, n_triples: 4, mlp.depth: 1, signal_scale: 1, weight_decay: 0, schedule: constant, epochs: 5}
  - {<<: *wide, cooccurrence: true, epochs: 6}
  - {<<: *decayed, cooccurrence: true, beside: autofm, signal_scale: 0.5, n_crosses: 24, n_pairs: 8, n_triples: 4}
  - &averaged {<<: *decayed, model: finalmlp, beside: autofm, n_crosses: 13, n_pairs: 32, signal_scale: 1, weight_decay: 0, schedule: constant, averaging: 0.5, epochs: 7, l2: 0.01}
  - {<<: *averaged, cooccurrence: true, embedding_size: 16, signal_scale: 0.4, weight_decay: 0.3}
  - &unrated {<<: *wide, beside: autofm, rates: false, min_count: 1, n_crosses: 13, n_pairs: 32, signal_scale: 1, weight_decay: 0, epochs: 5, l2: 0.003}
  - {<<: *unrated, cooccurrence: true, min_count: 2, weight_decay: 1, epochs: 6}
  - {<<: *gated, cooccurrence: true, n_pairs: 32, n_triples: 16, mlp.norm: none, signal_scale: 0.4, weight_decay: 0.3, epochs: 8, l2: 0.006}
