# What shape do angle and size have in a real encoder? 864 hearts, about 3 minutes on 2 cores.
# See docs/signatures.md.
run:
  datasets: [hearts]
  models: [dinov2-s, pixels]
  evaluations:
    - {probe: additive, scoring: held_out}
  experiments: [shapes]
  repair: false
datasets:
  hearts:
    kind: sprites
    circular: {orientation: 360}
    grid:
      colour: [red, yellow]
      shape: [heart]
      size: [0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8]
      orientation: [
        0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120, 130, 140, 150, 160, 170, 180, 190,
        200, 210, 220, 230, 240, 250, 260, 270, 280, 290, 300, 310, 320, 330, 340, 350
      ]
      x: [0.5]
      y: [0.5]
