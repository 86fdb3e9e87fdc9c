format: 1
name: tools/failed
settings:
  model: fixture-model
  provider: test-fixture
  tools:
  - {name: broken, takes: "", description: "Always fails."}
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Call broken.
  - assistant: ""
    calls:
    - {name: broken, arguments: "{}", id: call_28_0}
    usage: {input: 10, output: 5}
    key: d9ed31fde213866da5e7e25d98561a47/f3ac54c11608
  - tool: |-
      Error: ValueError: out of order
    of: broken
    finish: error
    source: code
    code: e5dc9dbf5723
    key: 4a8910538fd7e71155e44640ede6eb0c/3b1312697e26
  - assistant: |-
      fixture 29: Error: ValueError: out of order
    usage: {input: 10, output: 5}
    key: 4991e890ea33e8a4a54035a737e8335f/cd4eb7e86ae5
end: true
