# Sentences: phrases of an adjective and a noun, and captions of two objects for binding.
# See docs/text-and-sound.md. A few minutes on 2 cores.
run:
  datasets: [phrases, captions]
  models: [minilm, bag-of-words]
  experiments: [interactions]
