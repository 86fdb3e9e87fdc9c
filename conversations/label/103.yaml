format: 1
name: label/103
settings:
  model: "local:1.7B"
  schema: {properties: {value: {enum: [positive, negative], type: string}}, required: [value], type: object}
lines:
- messages:
  - user: |-
      Is this review of a kettle positive or negative?

      Best kettle I have ever owned.
  - assistant: |-
      {
        "value": "positive"
      }
    usage: {input: 40, output: 20, cached: 27, usd: 0.0}
    key: 176c8503b18fdb7c9bc2d7703ecb3657/64ca8667c848
end: true
