format: 1
name: travel/japan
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
      What is the capital of Japan?
  - assistant: |-
      The capital of Japan is Tokyo.
    usage: {input: 33, output: 8, cached: 25, usd: 0.0}
    key: 3502b5ab4095a979cb1ca64c7899e0e4/ee5039afe5b6
  - user: |-
      Name one famous sight there.
  - assistant: |-
      One famous sight in Tokyo is the Tokyo Tower.
    usage: {input: 57, output: 11, cached: 40, usd: 0.0}
    key: 9522ad86300dd37ed4e23aad381e561d/f3cb684633af
  - user: |-
      What dish should I eat there?
  - assistant: |-
      One famous dish in Tokyo is sushi.
    usage: {input: 85, output: 9, cached: 67, usd: 0.0}
    key: 165b60cb0cb681fd0a943ab8a1008f52/fdf046427917
end: true
