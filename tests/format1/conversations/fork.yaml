format: 1
name: fork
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
    from: parent
    usage: {input: 10, output: 5}
    key: 3fb1bd4e243001694e48e0f72ba0aed3/45fce1d221ad
  - user: |-
      Another way.
  - assistant: |-
      fixture 16: Another way.
    settings:
      model: fixture-model
      provider: test-fixture
      seed: 7
    usage: {input: 10, output: 5}
    key: 0c061ca24c4e14a1d0dae3d484f6596a/613742d0fb88
end: true
