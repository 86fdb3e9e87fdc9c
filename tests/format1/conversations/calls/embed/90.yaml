format: 1
name: "90"
settings:
  model: text-embedding-3-small
  provider: test-fixture
lines:
- messages:
  - user: |-
      mist
  - value: |-
      AACAPwAAgD0AAAA/AACAPg==
    usage: {input: 2, output: 0, usd: 3.428571e-08}
    key: ca814738b781431d0eb086e62183d6f9/7cc259541e7b
end: true
