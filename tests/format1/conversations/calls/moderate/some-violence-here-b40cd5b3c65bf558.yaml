format: 1
name: some-violence-here-b40cd5b3c65bf558
settings:
  provider: test-fixture
lines:
- messages:
  - user: |-
      Some violence here.
  - value: |-
      {"flagged": true, "categories": ["violence"], "scores": {"harassment": 0.01, "harassment/threatening": 0.01, "hate": 0.01, "hate/threatening": 0.01, "illicit": 0.01, "illicit/violent": 0.01, "self-harm": 0.01, "self-harm/instructions": 0.01, "self-harm/intent": 0.01, "sexual": 0.01, "sexual/minors": 0.01, "violence": 0.9, "violence/graphic": 0.01}}
    model: omni-moderation-latest
    usage: {input: 0, output: 0, usd: 0.0}
    key: b01774b8501283db58ecfb9accf4ebae/d2ffbc8fcd89
end: true
