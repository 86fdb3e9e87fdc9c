format: 1
name: memory/window
settings:
  model: fixture-model
  provider: test-fixture
  memory: ["Window(messages=2, tokens=500)"]
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      When do the bins go out?
  - assistant: |-
      fixture 36: When do the bins go out?
    usage: {input: 10, output: 5}
    key: f7b4bff667c3385af47d6e97ceed5d83/271d39980125
  - user: |-
      Where is the router?
  - assistant: |-
      fixture 37: Where is the router?
    context: {since: 2}
    usage: {input: 10, output: 5}
    key: 16acb85a0b60edfa55f3dc1919ced38f/1988071764dc
  - user: |-
      What if the light is red?
  - assistant: |-
      fixture 38: What if the light is red?
    context: {since: 3}
    usage: {input: 10, output: 5}
    key: 2256d8400669390e8981bcc0a54f0a5c/df487ff199a8
end: true
