format: 1
name: label/101
settings:
  model: "local:1.7B"
  schema: {properties: {value: {enum: [positive, negative], type: string}}, required: [value], type: object}
lines:
- messages:
  - user: |-
      Is this review of a kettle positive or negative?

      Boils in two minutes, and the handle stays cool. I love it.
  - assistant: |-
      {
        "value": "positive"
      }
    usage: {input: 49, output: 20, cached: 27, usd: 0.0}
    key: 902cfa1ffe7ee10944761049fe851b55/64ca8667c848
end: true
