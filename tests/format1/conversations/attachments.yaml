format: 1
name: attachments
settings:
  model: fixture-model
  provider: test-fixture
lines:
- messages:
  - user: |-
      Look.
    attachments: [{name: picture.png, file: "6b10b2db83f258652140bb12dfc25220.png"}, {name: bins.md, file: "47ad25759e0eecba181233d80f617e03.txt"}]
  - assistant: "\
      fixture 35: Look.\n\
      \n\
      <attachment>\n\
      # Bins\n\
      \n\
      The bins go "
    usage: {input: 10, output: 5}
    key: 76e1e6f0547b7045b8141a621fb571ba/491ff9f57cba
end: true
