format: 1
name: memory/recall
settings:
  model: fixture-model
  provider: test-fixture
  memory: ["Recall('notes', max_tokens=500)"]
lines:
- messages:
  - system: |-
      Be brief.
  - user: |-
      What is the cat called?
  - value: |-
      [2027-01-02 18:36 UTC, in conversation "memory/told"]
      user: The cat is called Fog.
      assistant: fixture 44: The cat is called Fog.
    aside: "recalled from notes"
    source: code
    key: dc66e3efe2da81efe02a8f8db476563f/143b3e625b62
  - assistant: |-
      fixture 47: Context (recalled from notes):
      """
      [2027
    context: {notes: [dd03dbe3]}
    usage: {input: 10, output: 5}
    key: 60fceeb793aba17fb3e72840eda36286/6570f1a501c0
end: true
