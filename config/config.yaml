# The defaults. A --configfile of your own is merged over them: mappings merge, lists replace.
# Every key is described in docs/config.md.

run:
  datasets: [sprites]
  models: [siglip-b16, dinov2-s, random-b32, pixels]
  # The report's findings come from the first.
  evaluations:
    - {probe: logistic, scoring: held_out}
    - {probe: adam, scoring: paper}
    - {probe: text, scoring: held_out}
  experiments: [desiderata, interactions, shapes, retrieval, theory, circles, table1, signature_claims]
  # Benchmark readouts on unseen pairs, and save a ConceptModel for each model.
  repair: true

evaluation: {folds: 5, shuffles: 5, seed: 0, train_share: 0.9}

embedding:
  device: auto
  batch_size: auto
  shard_size: 512
  precision: float32
  resize: reference
  compile: false

store: store

datasets:
  sprites: {kind: sprites}
  digits: {kind: digits}
  scenes: {kind: scenes}
  phrases: {kind: phrases}
  captions: {kind: captions}
  cards: {kind: cards}
  dsprites:
    kind: dsprites
    # Past these orientations, the shapes' symmetries make different labels look alike.
    keep: {orientation: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
    thin: {x: 10, y: 10}
  mpi3d:
    kind: mpi3d
    thin: {horizontal: 10, vertical: 10}
  pug-animals:
    kind: pug-animals
    keep: {camera_yaw: [0]}
    drop: {character_texture: [Default], character_name: [Goldfish]}
  shapes3d: {kind: shapes3d}

models:
  siglip-b16: {backend: transformers, name: google/siglip-base-patch16-224, reads: [image, text]}
  dinov2-s: {backend: transformers, name: facebook/dinov2-small, reads: [image]}
  resnet18: {backend: timm, name: resnet18.a1_in1k}
  resnet50: {backend: timm, name: resnet50.a1_in1k}
  vit-b16: {backend: transformers, name: google/vit-base-patch16-224, pooling: cls, reads: [image]}
  siglip2-b16: {backend: transformers, name: google/siglip2-base-patch16-224, reads: [image, text]}
  random-b32: {backend: open_clip, name: ViT-B-32-quickgelu, pretrained: random, control: true}
  pixels: {backend: pixels, size: 16, control: true}
  clip-b32: {backend: open_clip, name: ViT-B-32-quickgelu, pretrained: openai}
  clip-l14: {backend: open_clip, name: ViT-L-14-quickgelu, pretrained: openai}
  openclip-l14: {backend: open_clip, name: ViT-L-14, pretrained: laion2b_s32b_b82k}
  openclip-b32: {backend: open_clip, name: ViT-B-32-quickgelu, pretrained: laion400m_e32}
  openclip-b16: {backend: open_clip, name: ViT-B-16, pretrained: laion400m_e32}
  dinov3-s: {backend: timm, name: vit_small_patch16_dinov3}
  dinov3-b: {backend: timm, name: vit_base_patch16_dinov3}
  dinov3-l: {backend: timm, name: vit_large_patch16_dinov3}
  siglip-l16: {backend: open_clip, name: ViT-L-16-SigLIP-256, pretrained: webli}
  siglip2-l16: {backend: open_clip, name: ViT-L-16-SigLIP2-384, pretrained: webli}
  minilm: {backend: sentence_transformers, name: sentence-transformers/all-MiniLM-L6-v2}
  distilgpt2: {backend: transformers, name: distilbert/distilgpt2, pooling: last, reads: [text]}
  bag-of-words: {backend: bag_of_words, control: true}
  whisper-tiny: {backend: transformers, name: openai/whisper-tiny, reads: [sound]}
  log-mel: {backend: log_mel, control: true}
