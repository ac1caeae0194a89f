$schema: https://json-schema.org/draft/2020-12/schema
description: The composcope config, after merging with config/config.yaml. See docs/config.md.
type: object
additionalProperties: false
properties:
  run:
    type: object
    additionalProperties: false
    properties:
      datasets: {$ref: "#/$defs/names", minItems: 1}
      models: {$ref: "#/$defs/names"}
      evaluations:
        type: array
        minItems: 1
        uniqueItems: true
        items:
          type: object
          additionalProperties: false
          required: [probe, scoring]
          properties:
            probe: {$ref: "#/$defs/probe"}
            scoring: {$ref: "#/$defs/scoring"}
      repair: {type: boolean}
      experiments:
        $ref: "#/$defs/names"
        items: {$ref: "#/$defs/experiment"}
  evaluation:
    type: object
    additionalProperties: false
    properties:
      supports: {$ref: "#/$defs/supports"}
      folds: {type: integer, minimum: 2}
      shuffles: {type: integer, minimum: 0}
      train_share: {type: number, exclusiveMinimum: 0, exclusiveMaximum: 1}
      seed: {$ref: "#/$defs/seed"}
  embedding:
    type: object
    additionalProperties: false
    properties:
      device: {type: string, pattern: "^(auto|cpu|mps|cuda(:[0-9]+)?)$"}
      batch_size: {$ref: "#/$defs/batch_size"}
      shard_size: {$ref: "#/$defs/count"}
      precision: {$ref: "#/$defs/precision"}
      resize: {$ref: "#/$defs/resize"}
      compile: {type: boolean}
  store: {$ref: "#/$defs/text"}
  datasets:
    type: object
    additionalProperties: {$ref: "#/$defs/dataset"}
  models:
    type: object
    additionalProperties: {$ref: "#/$defs/model"}

$defs:
  # The choices for these five, and the keys of each kind, come from composcope/declarations/.
  probe: {}
  scoring: {}
  experiment: {}
  kind: {}
  backend: {}
  text: {type: string, minLength: 1}
  count: {type: integer, minimum: 1}
  seed: {type: integer, minimum: 0}
  batch_size:
    if: {const: auto}
    else: {type: integer, minimum: 1}
  precision: {enum: [float32, bfloat16, float16]}
  resize: {enum: [reference, device]}
  names: {type: array, uniqueItems: true, items: {$ref: "#/$defs/text"}}
  numbers: {type: array, minItems: 1, uniqueItems: true, items: {type: number}}
  supports:
    type: array
    uniqueItems: true
    items:
      if: {type: string}
      then: {enum: [cross, binary]}
      else:
        type: object
        additionalProperties: false
        properties:
          fraction: {type: number, exclusiveMinimum: 0, exclusiveMaximum: 1}
          size: {type: integer, minimum: 2}
          diagonal: {$ref: "#/$defs/count"}
          combinations: {type: array, minItems: 1, items: {type: object}}
          name: {$ref: "#/$defs/text"}
  values:
    type: object
    additionalProperties: {type: array, minItems: 1, items: {type: [string, number]}}
  fractions:
    $ref: "#/$defs/numbers"
    items: {minimum: 0, maximum: 1}

  dataset:
    type: object
    additionalProperties: false
    required: [kind]
    properties:
      kind: {$ref: "#/$defs/kind"}
      concepts: {$ref: "#/$defs/names", minItems: 1}
      groups: {type: [string, "null"], minLength: 1}
      split: {type: [string, "null"], minLength: 1}
      circular: {type: object, additionalProperties: {type: number, exclusiveMinimum: 0}}
      rename:
        type: object
        additionalProperties:
          type: object
          additionalProperties: {type: [string, number], minLength: 1}
      keep: {$ref: "#/$defs/values"}
      drop: {$ref: "#/$defs/values"}
      bin:
        type: object
        additionalProperties:
          type: [integer, array]
          minimum: 2
          minItems: 3
          uniqueItems: true
          items: {type: number}
      thin: {type: object, additionalProperties: {type: integer, minimum: 2}}
      tags: {type: object, additionalProperties: {$ref: "#/$defs/text"}}
      missing: {enum: [refuse, skip]}
      literal: {type: array, items: {type: [string, number]}}
      batch: {type: string, minLength: 1}
      match: {enum: [auto, position]}
      priors: {enum: [auto, data, equal]}
      targets: {$ref: "#/$defs/names", minItems: 1}
      repair: {type: [boolean, array], minItems: 2, maxItems: 2, items: {$ref: "#/$defs/text"}}
      objects: {type: object, additionalProperties: {$ref: "#/$defs/names"}}
      ordered: {type: boolean}
      caption: {$ref: "#/$defs/text"}
      sample: {$ref: "#/$defs/count"}
      sample_groups: {type: integer, minimum: 2}
      seed: {$ref: "#/$defs/seed"}
      url: {type: string, pattern: "^https?://"}
      path: {$ref: "#/$defs/text"}
      sha256: {type: [string, "null"], pattern: "^[0-9a-fA-F]{64}$"}
      variant: {enum: [real, realistic, toy]}
      subset: {$ref: "#/$defs/text"}
      images_each: {type: integer, minimum: 1, maximum: 170}
      labels: {$ref: "#/$defs/text"}
      image_column: {$ref: "#/$defs/text"}
      text_column: {$ref: "#/$defs/text"}
      audio_column: {$ref: "#/$defs/text"}
      encoding: {$ref: "#/$defs/text"}
      bits: {type: integer, minimum: 1, maximum: 16}
      frame: {type: integer, minimum: 0}
      pattern: {$ref: "#/$defs/text"}
      embeddings:
        type: [string, object]
        minProperties: 1
        additionalProperties: {$ref: "#/$defs/text"}
      key: {type: [string, array], minLength: 1, minItems: 1, items: {$ref: "#/$defs/text"}}
      features: {$ref: "#/$defs/names", minItems: 1}
      supports: {$ref: "#/$defs/supports"}
      prompts:
        type: object
        additionalProperties:
          type: object
          additionalProperties: false
          properties:
            templates: {$ref: "#/$defs/names", minItems: 1, items: {pattern: "\\{\\}"}}
            words: {type: object, additionalProperties: {$ref: "#/$defs/text"}}
      embedding_jobs: {$ref: "#/$defs/count"}
      resolution: {type: integer, minimum: 8, maximum: 1024}
      grid:
        type: object
        additionalProperties: false
        properties:
          colour: {$ref: "#/$defs/names", minItems: 1}
          shape: {$ref: "#/$defs/names", minItems: 1}
          size: {$ref: "#/$defs/fractions"}
          orientation: {$ref: "#/$defs/numbers"}
          x: {$ref: "#/$defs/fractions"}
          y: {$ref: "#/$defs/fractions"}
  model:
    type: object
    additionalProperties: false
    required: [backend]
    properties:
      backend: {$ref: "#/$defs/backend"}
      reads: {type: array, minItems: 1, items: {enum: [image, text, sound]}}
      name: {$ref: "#/$defs/text"}
      pretrained: {$ref: "#/$defs/text"}
      revision: {$ref: "#/$defs/text"}
      seed: {$ref: "#/$defs/seed"}
      arguments: {type: object}
      preprocessing: {type: [string, object]}
      state_dict: {type: string}
      pooling: {enum: [pooler, cls, mean, last]}
      size: {type: integer, minimum: 1, maximum: 64}
      layers: {type: array, uniqueItems: true, items: {$ref: "#/$defs/count"}}
      checkpoints:
        type: object
        patternProperties: {"^[0-9]+$": {$ref: "#/$defs/text"}}
        additionalProperties: false
      control: {type: boolean}
      batch_size: {$ref: "#/$defs/batch_size"}
      precision: {$ref: "#/$defs/precision"}
      resize: {$ref: "#/$defs/resize"}
      compile: {type: boolean}
    allOf:
      - if: {properties: {backend: {enum: [pixels, bag_of_words, log_mel]}}}
        then:
          propertyNames: {enum: [backend, size, control, batch_size]}
        else:
          required: [name]
      - if: {properties: {backend: {const: pixels}}}
        else:
          propertyNames: {not: {enum: [size]}}
      - if: {properties: {backend: {const: sentence_transformers}}}
        then:
          propertyNames: {not: {enum: [pretrained, seed, state_dict, preprocessing]}}
      - if: {properties: {backend: {const: transformers}}}
        then:
          propertyNames: {not: {enum: [pretrained, seed, state_dict]}}
        else:
          propertyNames: {not: {enum: [pooling]}}
