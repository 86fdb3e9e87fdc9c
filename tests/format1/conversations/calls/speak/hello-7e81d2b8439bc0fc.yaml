format: 1
name: hello-7e81d2b8439bc0fc
settings:
  model: fixture-tts
  provider: test-fixture
  format: wav
lines:
- messages:
  - user: |-
      Hello.
  - value: |-
      media/70cb113ce85aab3d437f56ac597c3d24.wav
    key: 6889ae93b7ad4294bc6d1c14f6f6be51/acbb0f03bd69
end: true
