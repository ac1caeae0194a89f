# Photographs of SET cards: a balanced sample of 48 whole boards, about 1,300 images.
# It downloads about 135 MB. See docs/data.md.
run:
  datasets: [cards]
  models: [dinov2-s, resnet18, random-b32, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
    - {probe: text, scoring: held_out}
  experiments: [desiderata, interactions]
datasets:
  cards: {sample_groups: 48}
