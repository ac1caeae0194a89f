# The ten models that the first paper's authors now run, on their own cleaned dSprites. Get that
# file by the link in their README, and set its `path` below. It wants a GPU. See docs/paper.md.
run:
  datasets: [pug-animals, dsprites-clean, mpi3d]
  models:
    [clip-b32, clip-l14, openclip-b32, openclip-b16, openclip-l14, siglip-l16, siglip2-l16,
     dinov3-s, dinov3-b, dinov3-l, random-b32, pixels]
  evaluations:
    - {probe: logistic, scoring: held_out}
    - {probe: adam, scoring: paper}
  experiments: [desiderata, interactions]
evaluation: {train_share: 0.1}
embedding: {batch_size: 128, shard_size: 4096, resize: device}
datasets:
  pug-animals: {embedding_jobs: 2}
  # No checksum is published for this file.
  dsprites-clean: {kind: dsprites, path: data/dsprites-clean.npz, sha256: null, embedding_jobs: 6}
  mpi3d: {embedding_jobs: 2}
