format: 1
name: memory/told
settings:
  model: fixture-model
  provider: test-fixture
  memory: ["Recall('notes', max_tokens=500)"]
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      The cat is called Fog.
  - value: ""
    aside: "recalled from notes"
    source: code
    key: b4118b19babae7fd82478f1011cce925/bb494c638151
  - assistant: |-
      fixture 44: The cat is called Fog.
    usage: {input: 10, output: 5}
    key: 066736410e04dbca6f2848e662c0dcdc/b604740bf087
end: true
