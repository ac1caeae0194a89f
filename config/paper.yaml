# The survey of "On the necessary conditions of compositional models", with our protocol beside
# the paper's. It downloads about 100 GB, and wants a GPU. See docs/paper.md.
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
  pug-animals: {embedding_jobs: 2}
  dsprites: {embedding_jobs: 6}
  mpi3d: {embedding_jobs: 2}
