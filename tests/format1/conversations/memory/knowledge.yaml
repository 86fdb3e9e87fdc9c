format: 1
name: memory/knowledge
settings:
  model: fixture-model
  provider: test-fixture
  memory: ["Knowledge(max_tokens=1000)"]
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      When do the bins go out?
  - value: |-
      [documents/bins.md]
      # Bins

      The bins go out on Tuesday evening.

      [documents/wifi.md]
      # Wifi

      The router is under the stairs. Restart it when the light is red.
    aside: "passages from documents"
    source: code
    code: e9e0a18c3e0b28b8
    key: 240f416728f265d60c0403f817fe2acd/6940283fb46c
  - assistant: |-
      fixture 50: Context (passages from documents):
      """
      [
    context: {notes: ["0a8f6d27"]}
    usage: {input: 10, output: 5}
    key: f2158e2505bd680f703d143a1e1ce5da/2c5a54cc748e
end: true
