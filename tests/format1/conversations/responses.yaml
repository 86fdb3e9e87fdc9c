format: 1
name: responses
settings:
  model: fixture-model
  provider: test-fixture
  api: responses
  max_tokens: 99
  reasoning_effort: low
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Think hard.
  - assistant: |-
      fixture 3: Think hard.
    native: {from: "0467f314", items: [{type: reasoning, id: rs_3, summary: [], encrypted_content: sealed-6316977911b7405a94f6a7f56353a310-rs_3}, {type: message, id: msg_3, phase: final_answer}]}
    usage: {input: 10, output: 5}
    key: 5628073a58d63907f935e43b7eb06627/f316abbda71d
  - user: |-
      Think again.
  - assistant: |-
      fixture 4: Think again.
    native: {from: "0467f314", items: [{type: reasoning, id: rs_4, summary: [], encrypted_content: sealed-6316977911b7405a94f6a7f56353a310-rs_4}, {type: message, id: msg_4, phase: final_answer}]}
    usage: {input: 10, output: 5}
    key: 0e5a7a254cf87b921aab0f602e11fb72/18cd18df046a
end: true
