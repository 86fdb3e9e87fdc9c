format: 1
name: label/102
settings:
  model: "local:1.7B"
  schema: {properties: {value: {enum: [positive, negative], type: string}}, required: [value], type: object}
lines:
- messages:
  - user: |-
      Is this review of a kettle positive or negative?

      The lid snapped off in the first week.
  - assistant: |-
      {
        "value": "negative"
      }
    usage: {input: 42, output: 22, usd: 0.0}
    key: 988fd0967b9ff86688db7eaac6530cd6/f3958e3d0a33
end: true
