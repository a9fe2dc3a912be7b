# The default for `--task retrieval`: two towers over a history encoder, a causal Transformer, and TDM.
parameters:
  model: [two_towers, sasrec, tdm]
  history.encoder: [recent, mean, din, dien]
  history.length: [8, 16, 32]
  history.depth: [1, 2]
  embedding_size: [32, 64, 128]
  retrieval.negatives: [512, 1024, 4096]
  retrieval.temperature: {low: 0.05, high: 0.2, log: true}
  retrieval.dropout: {low: 0.1, high: 0.6}
  learning_rate: {low: 0.002, high: 0.015, log: true}
  batch_size: 1024
  epochs: {low: 3, high: 10, log: true}

large_data:
  embedding_size: [32, 64]
  history.encoder: [recent, mean]

growth:
  epochs: {power: -0.5, limit: 1}
  batch_size: {power: 0.3, limit: 2048}

start:
  - &towers
    model: two_towers
    history.encoder: recent
    history.length: 16
    history.depth: 1
    embedding_size: 64
    retrieval.negatives: 1024
    retrieval.temperature: 0.1
    retrieval.dropout: 0.3
    learning_rate: 0.005
    epochs: 4
  - {<<: *towers, model: sasrec, history.length: 32, epochs: 8}
  - {<<: *towers, model: tdm, history.length: 8, epochs: 6}
  - {<<: *towers, embedding_size: 128, retrieval.dropout: 0.5, epochs: 8}
