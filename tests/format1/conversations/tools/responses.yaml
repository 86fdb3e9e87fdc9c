format: 1
name: tools/responses
settings:
  model: fixture-model
  provider: test-fixture
  api: responses
  tools:
  - {name: double, takes: "number: int, note: str | None = null", description: "Double a number."}
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Call double.
  - assistant: ""
    calls:
    - {name: double, arguments: '{"number": 21}', id: call_26_0}
    native: {from: "0467f314", items: [{type: reasoning, id: rs_26, summary: [], encrypted_content: sealed-6316977911b7405a94f6a7f56353a310-rs_26}, {type: function_call, id: fc_call_26_0}]}
    usage: {input: 10, output: 5}
    key: d0f8c2652af6407dd82a362ef46417ba/bc715e091436
  - tool: |-
      42
    of: double
    source: code
    code: cd5629075b6e
    key: 89e7ce4121729d8667c56e823266de61/5e4833752b24
  - assistant: |-
      fixture 27: 42
    native: {from: "0467f314", items: [{type: reasoning, id: rs_27, summary: [], encrypted_content: sealed-6316977911b7405a94f6a7f56353a310-rs_27}, {type: message, id: msg_27, phase: final_answer}]}
    usage: {input: 10, output: 5}
    key: 34147eadef290a7f1cb3c09d599191db/d1a2f553a31f
end: true
