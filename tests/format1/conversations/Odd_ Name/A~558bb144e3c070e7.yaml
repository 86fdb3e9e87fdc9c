format: 1
name: "Odd: Name/A"
settings:
  model: other-model
  provider: test-fixture
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Hello.
  - assistant: |-
      fixture 5: Hello.
    usage: {input: 10, output: 5}
    key: 97fa52bbb350303d98ac8132f5888b7c/34d54594f5ec
end: true
