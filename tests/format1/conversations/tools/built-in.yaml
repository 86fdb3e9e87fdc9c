format: 1
name: tools/built-in
settings:
  model: fixture-model
  provider: test-fixture
  tools:
  - {name: calculator, takes: "expression: str", description: "Work out an arithmetic expression, such as (2 + 3) * 4 / 7, 2 ** 10 or sqrt(2) * pi."}
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Call calculator.
  - assistant: ""
    calls:
    - {name: calculator, arguments: '{"expression": "6 * 7"}', id: call_32_0}
    usage: {input: 10, output: 5}
    key: 1a80f74c48a32d1fb963703b96cc57ef/225a1cdbd329
  - tool: |-
      42
    of: calculator
    source: code
    code: "778d5d27b716"
    key: 78fdd93340ea12ebbccd270754f614fe/a901bf82762a
  - assistant: |-
      fixture 33: 42
    usage: {input: 10, output: 5}
    key: f7f6b4d9b7a86a498394841467f0b229/2be5357b5f51
end: true
