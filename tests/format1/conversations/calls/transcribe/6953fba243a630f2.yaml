format: 1
name: "6953fba243a630f2"
settings:
  provider: test-fixture
  audio: "7ba7def58aee8cd2fde3bfb1b858c5d3"
lines:
- messages:
  - user: ""
  - value: |-
      fixture 56: Spoken.
    model: gpt-transcribe
    usage: {usd: 0.0045}
    key: 0e6376f4027e83d038b48ea218b21408/64e6178ec895
end: true
