# The first paper's experiment at a size that 2 cores finish in about an hour: a balanced sample of
# sprites that vary as its dSprites do. docs/paper.md sets the results beside the published ones.
run:
  datasets: [dsprites-like]
  models:
    [clip-b32, siglip-b16, dinov2-s, vit-b16, resnet18, resnet50, random-b32, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
    - {probe: adam, scoring: paper}
  experiments: []
  repair: false
evaluation: {train_share: 0.1}
datasets:
  dsprites-like:
    kind: sprites
    resolution: 64
    sample: 1200
    grid:
      colour: [red, orange, yellow, green, cyan, blue, purple, pink, brown, white]
      shape: [square, ellipse, heart]
      size: [0.25, 0.3, 0.35, 0.4, 0.45, 0.5]
      orientation: [0, 9, 18, 27, 36, 45, 54, 63, 72, 81]
      x: [0.275, 0.325, 0.375, 0.425, 0.475, 0.525, 0.575, 0.625, 0.675, 0.725]
      y: [0.275, 0.325, 0.375, 0.425, 0.475, 0.525, 0.575, 0.625, 0.675, 0.725]
