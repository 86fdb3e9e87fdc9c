format: 1
name: chat
settings:
  model: fixture-model
  provider: test-fixture
  api: chat
  extra: {user: fixture}
  temperature: 1
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      Café 🌫?
  - assistant: |-
      fixture 1: Café 🌫?
    usage: {input: 10, output: 5}
    key: 508d06daf9593fc7b5bc6719629663f1/8ce04fe39afc
  - user: "\
      \ odd\r\n\
      \ttext \u001b "
  - assistant: "\
      fixture 2:  odd\r\n\
      \ttext \u001b "
    usage: {input: 10, output: 5}
    key: 63e8b42e4db095b0394689693417d487/710c409ed0d2
end: true
