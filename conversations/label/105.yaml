format: 1
name: label/105
settings:
  model: "local:1.7B"
  schema: {properties: {value: {enum: [positive, negative], type: string}}, required: [value], type: object}
lines:
- messages:
  - user: |-
      Is this review of a kettle positive or negative?

      Quiet, quick and easy to clean.
  - assistant: |-
      {
        "value": "positive"
      }
    usage: {input: 42, output: 22, cached: 27, usd: 0.0}
    key: 3410dc3d0f324acf3c52ea3fefff3eb9/64ca8667c848
end: true
