format: 1
name: dataclass
settings:
  model: fixture-model
  provider: test-fixture
  schema: {description: "How many there are.", properties: {number: {title: Number, type: integer}, unit: {default: cats, enum: [cats, dogs], title: Unit, type: string}}, required: [number], title: Count, type: object}
lines:
- messages:
  - user: |-
      Count them.
  - assistant: |-
      {"number": "many"}
    aside: rejected
    usage: {input: 10, output: 5}
    key: c8c61bf516e3e5e3a0e2576c908e089b/f832cd5fdabb
  - assistant: |-
      {"number": 3}
    usage: {input: 10, output: 5}
    key: cff1b4346f2de473d43667bd1e615721/683baa1b353f
end: true
