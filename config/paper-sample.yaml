# config/paper.yaml on a twentieth of the images. The downloads are as large, and paper.yaml reuses
# the vectors. See docs/paper.md.
run:
  datasets: [pug-animals, dsprites, mpi3d]
  models: [clip-b32, clip-l14, openclip-l14, siglip-l16, siglip2-l16, random-b32, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
    - {probe: adam, scoring: paper}
  experiments: [desiderata, interactions]
# The published version of the paper trains on a tenth of the combinations.
evaluation: {train_share: 0.1}
embedding: {batch_size: 128, shard_size: 4096, resize: device}
datasets:
  pug-animals: {sample: 2000}
  dsprites: {sample: 9000}
  mpi3d: {sample: 3240}
