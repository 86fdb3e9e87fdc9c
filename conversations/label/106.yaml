format: 1
name: label/106
settings:
  model: "local:1.7B"
  schema: {properties: {value: {enum: [positive, negative], type: string}}, required: [value], type: object}
lines:
- messages:
  - user: |-
      Is this review of a kettle positive or negative?

      The water tastes of plastic. I sent it back.
  - assistant: |-
      {
        "value": "negative"
      }
    usage: {input: 44, output: 24, cached: 27, usd: 0.0}
    key: a32fc6ecaa51845e6c5734d2a0213d30/f3958e3d0a33
end: true
