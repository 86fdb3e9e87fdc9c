format: 1
name: house/monday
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
      What is the wifi password?
  - value: |-
      [wifi.md]
      # Wifi

      The network is called Heron, and the wifi password is plum-42. The router is on the shelf in the hall.
    aside: "passages from documents"
    source: code
    code: c24931b43e8c1d0a
    key: 5d5dce28158be1eabf09f65be191e44a/53b901aad11e
  - value: ""
    aside: "recalled from guests"
    source: code
    key: 3b695cc0b10a870270a4f869d3a36d90/bb494c638151
  - assistant: |-
      The wifi password is plum-42.
    context: {notes: [f5f34fc3]}
    usage: {input: 92, output: 11, usd: 0.0}
    key: d5a7ac286754be912a98dea29356cb8b/8326e8d15952
  - user: |-
      My dog is called Biscuit. Which room can dogs sleep in?
  - value: |-
      [pets.md]
      # Pets

      Dogs are welcome, and can sleep in the kitchen. Please keep them on a lead in the lane, because of the sheep.
    aside: "passages from documents"
    source: code
    code: c24931b43e8c1d0a
    key: c5ad87ff334362938add876879bfac87/35a80657ee01
  - value: ""
    aside: "recalled from guests"
    source: code
    key: 7410af61805f95edef0781b14997dedf/bb494c638151
  - assistant: |-
      Dogs can sleep in the kitchen.
    context: {notes: ["89ad9c5f"]}
    usage: {input: 125, output: 8, cached: 23, usd: 0.0}
    key: 2fe992937ecc924333a29077d1f208a5/9ddb979e9029
end: true
