format: 1
name: react_calculator
settings:
  model: local
  max_tokens: 200
  react: true
  reasoning_effort: none
  temperature: 0
  tools:
  - {name: calculator, takes: "expression: str", description: "Work out an arithmetic expression, such as (2 + 3) * 4 / 7, 2 ** 10 or sqrt(2) * pi."}
lines:
- messages:
  - user: |-
      What is 1234 * 5678?
  - assistant: |-
      I need a tool.
    calls:
    - {name: calculator, arguments: '{"expression": "1234 * 5678"}', id: call_d2a7996aab57f6ce}
    usage: {input: 235, output: 32, usd: 0.0}
    key: 179aab382908ef1d82ee740b40bac9e4/1c6ef427ddda
  - tool: |-
      7006652
    of: calculator
    source: code
    code: "778d5d27b716"
    key: 0be8ca929cf9c578d14bbea38f466880/7f7e73ce409d
  - assistant: |-
      7006652
    usage: {input: 288, output: 21, cached: 266, usd: 0.0}
    key: 8344506826c11406bf7c0bb364da099a/03409409b662
  - user: |-
      What is 987654 / 321?
  - assistant: |-
      I need a tool.
    calls:
    - {name: calculator, arguments: '{"expression": "987654 / 321"}', id: call_32710117a62e2ca5}
    usage: {input: 334, output: 33, cached: 308, usd: 0.0}
    key: 587904384d1556bffa1183a949cd6941/0bc096cb8a7e
  - tool: |-
      3076.803738317757
    of: calculator
    source: code
    code: "778d5d27b716"
    key: 8153b751485f6526872c2d094d102172/b982c600c405
  - assistant: |-
      3076.803738317757
    usage: {input: 398, output: 31, cached: 366, usd: 0.0}
    key: 0a0bc34e86e3437f79086aa2aa188d53/ba061aa877d8
end: true
