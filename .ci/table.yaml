# A run that needs no encoder. .ci/run writes its table.
run:
  datasets: [table]
  evaluations:
    - {probe: logistic, scoring: held_out}
  experiments: [interactions]
datasets:
  table: {kind: embeddings, embeddings: table.csv, concepts: [a, b]}
