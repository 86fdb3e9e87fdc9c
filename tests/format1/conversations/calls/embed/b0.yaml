format: 1
name: b0
settings:
  model: text-embedding-3-small
  provider: test-fixture
lines:
- messages:
  - user: |-
      fog
  - value: |-
      AACAPwAAQD0AAAA/AACAPg==
    usage: {input: 1, output: 0, usd: 2.571429e-08}
    key: 2f2e85311440f80b447ae02261a63321/5d73983ef309
end: true
