format: 1
name: edited
settings:
  model: fixture-model
  provider: test-fixture
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      First.
  - assistant: |-
      Edited by hand.
    source: edited
    key: ed447aaa757954555e6ef94e0517e581/162d160fd80e
  - user: |-
      Second.
  - assistant: |-
      fixture 62: Second.
    usage: {input: 10, output: 5}
    key: 97f1f5d5302fc0ab2f3d52e789d143a0/48c0f0422b69
end: true
