format: 1
name: label/104
settings:
  model: "local:1.7B"
  schema: {properties: {value: {enum: [positive, negative], type: string}}, required: [value], type: object}
lines:
- messages:
  - user: |-
      Is this review of a kettle positive or negative?

      It leaks all over the counter, and support never answered.
  - assistant: |-
      {
        "value": "negative"
      }
    usage: {input: 45, output: 27, cached: 27, usd: 0.0}
    key: 240e8cb6f2d8dd03abffbd425e845ec0/f3958e3d0a33
end: true
