# A first report in a few minutes: `make quick`. The full run reuses its vectors.
run:
  datasets: [sprites]
  models: [dinov2-s, resnet18, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
  experiments: [interactions, circles]
datasets:
  sprites: {sample: 432}
