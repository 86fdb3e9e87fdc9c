format: 1
name: answer_lines
settings:
  model: local
  max_tokens: 60
  memory: ["Window(messages=20)"]
  reasoning_effort: none
  temperature: 0
lines:
- messages:
  - system: |-
      Answer in one short sentence.
  - user: |-
      What is the capital of Peru?
  - assistant: |-
      The capital of Peru is Lima.
    usage: {input: 27, output: 8, usd: 0.0}
    key: 3bae860c5ec64b7a9c6e47182e86bc37/30012bcb12fd
  - user: |-
      And of Kenya?
  - assistant: |-
      The capital of Kenya is Nairobi.
    usage: {input: 49, output: 8, cached: 34, usd: 0.0}
    key: 2042296f8103c18f8c0b609b5683d407/6d8832158c9b
end: true
