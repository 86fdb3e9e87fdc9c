format: 1
name: tools/own
settings:
  model: fixture-model
  provider: test-fixture
  tools:
  - {name: double, takes: "number: int, note: str | None = null", description: "Double a number."}
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Call double.
  - assistant: ""
    calls:
    - {name: double, arguments: '{"number": 21}', id: call_24_0}
    usage: {input: 10, output: 5}
    key: 825b47c82e315ea8254048d02d74cb18/bc715e091436
  - tool: |-
      42
    of: double
    source: code
    code: cd5629075b6e
    key: 9a9c9b09e9853fa6b416322604a64396/5e4833752b24
  - assistant: |-
      fixture 25: 42
    usage: {input: 10, output: 5}
    key: 0143c38c663718b1696a58917498d153/920d8163a20e
end: true
