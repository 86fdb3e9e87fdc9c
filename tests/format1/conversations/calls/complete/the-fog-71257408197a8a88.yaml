format: 1
name: the-fog-71257408197a8a88
settings:
  model: fixture-model
  provider: test-fixture
  max_tokens: 20
lines:
- messages:
  - user: |-
      The fog
  - value: |-
      fixture 52: The fog
    usage: {input: 10, output: 5}
    key: ed60fa659165f14a1fa57ad1d78ef2c2/98f89c04d6f3
end: true
