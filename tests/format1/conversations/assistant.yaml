format: 1
name: assistant
settings:
  model: other-model
  provider: test-fixture
  assistant: critic
  instructions: "Find fault."
lines:
- messages:
  - user: |-
      Say something.
  - assistant: |-
      fixture 17: Say something.
    usage: {input: 10, output: 5}
    key: 5fcfc277839d50bfc3a467032a04d4b6/44f24597dd84
end: true
