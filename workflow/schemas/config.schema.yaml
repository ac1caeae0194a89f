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
            probe: {enum: [logistic, lda, adam]}
            scoring: {enum: [held_out, paper]}
  evaluation:
    type: object
    additionalProperties: false
    properties:
      folds: {type: integer, minimum: 2}
      shuffles: {type: integer, minimum: 0}
      seed: {$ref: "#/$defs/seed"}
  embedding:
    type: object
    additionalProperties: false
    properties:
      device: {type: string, pattern: "^(auto|cpu|mps|cuda(:[0-9]+)?)$"}
      batch_size: {$ref: "#/$defs/count"}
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
  text: {type: string, minLength: 1}
  count: {type: integer, minimum: 1}
  seed: {type: integer, minimum: 0}
  precision: {enum: [float32, bfloat16, float16]}
  resize: {enum: [reference, device]}
  names: {type: array, uniqueItems: true, items: {$ref: "#/$defs/text"}}
  numbers: {type: array, minItems: 1, uniqueItems: true, items: {type: number}}
  fractions:
    $ref: "#/$defs/numbers"
    items: {minimum: 0, maximum: 1}

  dataset:
    type: object
    additionalProperties: false
    required: [kind]
    properties:
      kind: {enum: [sprites]}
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
      backend: {enum: [open_clip, timm, transformers, pixels]}
      name: {$ref: "#/$defs/text"}
      pretrained: {$ref: "#/$defs/text"}
      revision: {$ref: "#/$defs/text"}
      seed: {$ref: "#/$defs/seed"}
      pooling: {enum: [pooler, cls, mean]}
      size: {type: integer, minimum: 1, maximum: 64}
      control: {type: boolean}
      batch_size: {$ref: "#/$defs/count"}
      precision: {$ref: "#/$defs/precision"}
      resize: {$ref: "#/$defs/resize"}
      compile: {type: boolean}
    allOf:
      - if: {properties: {backend: {const: pixels}}}
        then:
          propertyNames: {enum: [backend, size, control, batch_size]}
        else:
          required: [name]
          propertyNames: {not: {enum: [size]}}
      - if: {properties: {backend: {const: transformers}}}
        then:
          propertyNames: {not: {enum: [pretrained, seed]}}
        else:
          propertyNames: {not: {enum: [pooling]}}
