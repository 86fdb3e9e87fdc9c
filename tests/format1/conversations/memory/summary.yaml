format: 1
name: memory/summary
settings:
  model: fixture-model
  provider: test-fixture
  memory: ["Summary(after_tokens=20, max_tokens=10)"]
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      When do the bins go out?
  - assistant: |-
      fixture 39: When do the bins go out?
    usage: {input: 10, output: 5}
    key: b763505f09e2f31d2ced3996cf518d5e/cc17b13974a3
  - user: |-
      Where is the router?
  - value: |-
      fixture 40: Condense the text below to
    aside: "summary of turns 1 to 1"
    usage: {input: 10, output: 5}
    key: 46afacf5e2ec1dac1d6d7869827b30b8/724541084fc7
  - assistant: |-
      fixture 41: Context (summary of turns 1 to 1):
      """
      f
    context: {since: 2, notes: ["07d87503"]}
    usage: {input: 10, output: 5}
    key: c4c9611705c906db3ba149d4b57e3d9f/71c0856bc521
  - user: |-
      What if the light is red?
  - value: |-
      fixture 42: Condense the text below to
    aside: "summary of turns 1 to 2"
    usage: {input: 10, output: 5}
    key: 171136077b19fedeb6f030ecf098c7a3/8dbf110721fa
  - assistant: |-
      fixture 43: Context (summary of turns 1 to 2):
      """
      f
    context: {since: 3, notes: [e3c079a3]}
    usage: {input: 10, output: 5}
    key: 4d145b09e30c2a00c414a43b4ebaebc8/636ee23675f6
end: true
