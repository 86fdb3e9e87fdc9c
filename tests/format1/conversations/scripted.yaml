format: 1
name: scripted
settings:
  model: fixture-model
  provider: test-fixture
lines:
- messages:
  - user: |-
      Say something.
  - assistant: |-
      Scripted.
    source: scripted
    key: 56e3721aa11bc82e104d8e45a9d4ef2b/a079493f57e7
  - user: |-
      And then?
  - assistant: |-
      Pinned.
    source: pinned
    key: ba3783b7cb9703f0c008f1b578ca6bc6/69f6663c4ac1
  - user: |-
      And last?
  - assistant: |-
      fixture 10: And last?
    usage: {input: 10, output: 5}
    key: 462be587f1a1716c5a891061bc948e46/90ff75161a39
end: true
