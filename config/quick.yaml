# A first report in a few minutes: `make quick`. The full run reuses the sprites' vectors.
# The digits have a pair that a better readout mends. The sprites break on shape with orientation,
# which no readout mends, partly because which way a triangle points at 0° is only a convention.
run:
  datasets: [digits, sprites]
  models: [dinov2-s, resnet18, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
  experiments: [interactions, circles]
datasets:
  digits: {images_each: 1}
  sprites: {sample: 432}
