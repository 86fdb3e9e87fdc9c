format: 1
name: tools/react
settings:
  model: fixture-model
  provider: test-fixture
  react: true
  tools:
  - {name: double, takes: "number: int, note: str | None = null", description: "Double a number."}
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      React.
  - assistant: |-
      double it.
    calls:
    - {name: double, arguments: '{"number": 21}', id: call_b409d47496abc9b8}
    usage: {input: 10, output: 5}
    key: a8839ddd1375842878aa85589aca35c1/648eecd2c49f
  - tool: |-
      42
    of: double
    source: code
    code: cd5629075b6e
    key: c841f37c74ab209cc188fceed1ee91da/5e4833752b24
  - assistant: |-
      fixture 31: Observation: 42
    usage: {input: 10, output: 5}
    key: 1f56dcb6cf324b0c3ad06b2b876508f9/e86fd54bd9c4
end: true
