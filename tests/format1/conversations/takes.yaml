format: 1
name: takes
settings:
  model: fixture-model
  provider: test-fixture
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      First.
  - assistant: |-
      fixture 57: First.
    usage: {input: 10, output: 5}
    key: 1efe8c8bf58f9e89414e284d6d7fe780/bb13cbbb736a
  - user: |-
      Second.
  - assistant: |-
      fixture 58: Second.
    usage: {input: 10, output: 5}
    key: f4e11889d3353c89d2d147b714f4b636/b5e31ba5a1a9
end: true
