format: 1
name: travel/italy
settings:
  model: local
  max_tokens: 60
  reasoning_effort: none
  temperature: 0
lines:
- messages:
  - system: |-
      You are a travel guide. Answer in one short sentence.
  - user: |-
      What is the capital of Italy?
  - assistant: |-
      Rome is the capital of Italy.
    usage: {input: 33, output: 8, usd: 0.0}
    key: 122ba56e66758636419dd9ae934729e5/9c69d5137856
  - user: |-
      Name one famous sight there.
  - assistant: |-
      The Colosseum is one famous sight in Rome.
    usage: {input: 57, output: 12, cached: 40, usd: 0.0}
    key: 88f80174f9232d9aaec6ca8c271bafdf/5c4432b55944
  - user: |-
      What dish should I eat there?
  - assistant: |-
      The pizza Margherita is a famous dish in Rome.
    usage: {input: 86, output: 13, cached: 68, usd: 0.0}
    key: 791b8034ddacd22e104c5bcbbdbbba35/f5fdcbbb7a00
end: true
