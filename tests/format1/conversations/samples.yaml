format: 1
name: samples
settings:
  model: fixture-model
  provider: test-fixture
lines:
- messages:
  - user: |-
      Say something.
  - assistant: |-
      fixture 18: Say something.
    aside: sample
    usage: {input: 10, output: 5}
    key: 914a35692411e475cf84979fb9cf5c13/5a06adc5f571
  - assistant: |-
      fixture 19: Say something.
    aside: sample
    usage: {input: 10, output: 5}
    key: 986da8ec8b36c33d6ed88304aa8a2cc3/868656659ce6
end: true
