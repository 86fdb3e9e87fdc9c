format: 1
name: parent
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
      fixture 13: First.
    usage: {input: 10, output: 5}
    key: 3fb1bd4e243001694e48e0f72ba0aed3/45fce1d221ad
  - user: |-
      Second.
  - assistant: |-
      fixture 14: Second.
    usage: {input: 10, output: 5}
    key: 1d69ad9fedc8907db60a3571f107f78d/92eb56783e6c
- messages:
  - system: |-
      Be brief.
  - user: |-
      First.
  - assistant: |-
      fixture 13: First.
    usage: {input: 10, output: 5}
    key: 3fb1bd4e243001694e48e0f72ba0aed3/45fce1d221ad
  - user: |-
      Another way.
  - assistant: |-
      fixture 15: Another way.
    usage: {input: 10, output: 5}
    key: a3ef1e591ff87666d0ca843b895e3a5f/d1deb3740099
end: true
