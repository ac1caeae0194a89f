# A run of about a minute, for trying out an installation or a cluster profile.
run:
  datasets: [tiny]
  models: [resnet18, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
  experiments: [interactions]
datasets:
  tiny:
    kind: sprites
    embedding_jobs: 2
    grid: {size: [0.35, 0.5], orientation: [0], x: [0.3, 0.5, 0.7], y: [0.5]}
