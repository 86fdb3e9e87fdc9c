format: 1
name: lines
settings:
  model: fixture-model
  provider: test-fixture
lines:
- messages:
  - user: |-
      One.
  - assistant: |-
      fixture 11: One.
    usage: {input: 10, output: 5}
    key: 5ce1c0c448ef5bfd1378ef17d606fc09/55493d443378
- messages:
  - user: |-
      Two.
  - assistant: |-
      fixture 12: Two.
    usage: {input: 10, output: 5}
    key: c7e2b0f1f1dd3be53d757970be31aa43/adf77eb23d70
end: true
