"""`composcope init`."""

from argparse import Namespace

from composcope.commands.run import CONFIG

_TEMPLATE = """\
# Settings for `composcope run`. They are merged over the defaults, and a misspelt key is an error.
# Paths are relative to the folder that you run in.

run:
  # Built in: sprites, digits, scenes, cards, dsprites, mpi3d, pug-animals, shapes3d; and the
  # sentences phrases and captions. Or yours, from below.
  datasets: [sprites]
  # Built in: dinov2-s, resnet18, resnet50, vit-b16, siglip-b16, siglip2-b16, clip-b32, clip-l14,
  # openclip-l14, siglip-l16, siglip2-l16. For sentences: minilm, distilgpt2, bag-of-words.
  # For sounds: whisper-tiny, log-mel.
  # Keep the two controls, random-b32 and pixels: a score means little without them.
  models: [dinov2-s, random-b32, pixels]
  # Probes: logistic, additive, lda, adam, text. Scorings: held_out, paper.
  evaluations:
    - {probe: logistic, scoring: held_out}
  # Also: shapes and retrieval; and theory, circles, table1 and signature_claims, on made-up data.
  experiments: [desiderata, interactions]

# Examples. An entry does nothing until `run` names it.
datasets:
  # Images with a CSV, TSV, Parquet or xlsx table, whose paths are relative to the table.
  my-table: {kind: table, labels: images/labels.csv, image_column: file, concepts: [colour, pose]}
  # Images that are labelled by their paths.
  my-folder: {kind: folder, path: images, pattern: "{object}/{colour}_{pose}.png"}
  # Vectors from anywhere, one row for each row of the table.
  my-vectors: {kind: embeddings, embeddings: vectors.npy, labels: labels.csv}

models:
  my-clip: {backend: open_clip, name: ViT-B-32, pretrained: checkpoints/epoch_9.pt}
  my-layers: {backend: transformers, name: facebook/dinov2-small, layers: [3, 6, 9, 12]}

# auto takes CUDA, then MPS, then the CPU.
embedding: {device: auto, batch_size: auto}

# Where finished work is kept. Several folders may share one store.
store: store
"""


def main(arguments: Namespace) -> int:
    if CONFIG.exists():
        raise ValueError(f"{CONFIG} exists already. Edit it, or move it away first.")
    CONFIG.write_text(_TEMPLATE, encoding="utf-8")
    print(f"Wrote {CONFIG}. Edit it, then run: composcope run")
    return 0
