# Does an encoder know which of two objects is the red one? See docs/binding.md.
# Up to half an hour on 2 cores.
run:
  datasets: [scenes, scenes-left-right]
  models: [clip-b32, siglip-b16, dinov2-s, resnet18, random-b32, pixels]
  experiments: []
datasets:
  scenes-left-right: {kind: scenes, ordered: true}
