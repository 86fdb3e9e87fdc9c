format: 1
name: house/friday
settings:
  model: local
  max_tokens: 60
  memory: ["Window(messages=4)", "Knowledge(max_tokens=60)", "Recall('guests', max_tokens=500)"]
  reasoning_effort: none
  temperature: 0
lines:
- messages:
  - system: |-
      You help the guests of a holiday house. Answer in one short sentence.
  - user: |-
      What is the name of my dog?
  - value: |-
      [pets.md]
      # Pets

      Dogs are welcome, and can sleep in the kitchen. Please keep them on a lead in the lane, because of the sheep.
    aside: "passages from documents"
    source: code
    code: c24931b43e8c1d0a
    key: d583565bdc9a7c9e7b53c60b2ca8169c/35a80657ee01
  - value: |-
      [2027-01-02 18:30 UTC, in conversation "house/monday"]
      user: My dog is called Biscuit. Which room can dogs sleep in?
      assistant: Dogs can sleep in the kitchen.
    aside: "recalled from guests"
    source: code
    key: 7d743ef62fe3839f280641e7b3a19b41/d998d48f9b7c
  - assistant: |-
      The name of my dog is Biscuit.
    context: {notes: ["89ad9c5f", cc0dde44]}
    usage: {input: 160, output: 11, cached: 23, usd: 0.0}
    key: 6a243443d8570ffe109f8e8dc24d3733/31b784dad151
  - user: |-
      Which day are the bins collected?
  - value: |-
      [bins.md]
      # Bins

      The bins are collected on Tuesday. Leave them by the gate the night before, and take glass to the village.
    aside: "passages from documents"
    source: code
    code: c24931b43e8c1d0a
    key: a78975dac26eded5ebf9c9ddf165df31/bd4abc427aad
  - value: ""
    aside: "recalled from guests"
    source: code
    key: 90b163366f7d6a80f685a58ac86d4898/bb494c638151
  - assistant: |-
      The bins are collected on Tuesday.
    context: {notes: ["4c4e6d09"]}
    usage: {input: 115, output: 8, cached: 23, usd: 0.0}
    key: be7065efb18f0108cda8b662548e9bcb/6bcb44fd4f86
end: true
