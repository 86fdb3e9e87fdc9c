format: 1
name: schema
settings:
  model: fixture-model
  provider: test-fixture
  schema: {properties: {number: {type: integer}}, required: [number], type: object}
lines:
- messages:
  - user: |-
      Count them.
  - assistant: |-
      {"number": "many"}
    aside: rejected
    usage: {input: 10, output: 5}
    key: ccb0c642462a56375912c7adb7f6c1b5/f832cd5fdabb
  - assistant: |-
      {"number": 3}
    usage: {input: 10, output: 5}
    key: 5cb65e82015aafb6e9be8ad99a820056/683baa1b353f
end: true
