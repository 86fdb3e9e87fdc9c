format: 1
name: a-harbour-210eda54218013a7
settings:
  provider: test-fixture
lines:
- messages:
  - user: |-
      A harbour.
  - value: |-
      media/f7e268710ac7490d00cfb90f4a691bf8.png
    model: gpt-image-2.6-flare
    usage: {input: 110, output: 1000}
    key: 310b9f1f58e52f8096daf99e72b8d58d/083eaa45ca3e
end: true
