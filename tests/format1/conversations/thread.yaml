format: 1
name: thread
settings:
  model: fixture-model
  provider: test-fixture
lines:
- typed: true
  messages:
  - user: |-
      Typed first.
  - assistant: |-
      fixture 59: Typed first.
    usage: {input: 10, output: 5}
    key: 04330aeccc3c276a19a6b737a79f2900/29317fc31965
  - user: |-
      Typed by mistake.
  - assistant: |-
      fixture 60: Typed by mistake.
    usage: {input: 10, output: 5}
    key: ffeb80eb581dc775c2b1c25e259644d9/b863e2ba6abc
- typed: true
  messages:
  - user: |-
      Typed first.
  - assistant: |-
      fixture 59: Typed first.
    usage: {input: 10, output: 5}
    key: 04330aeccc3c276a19a6b737a79f2900/29317fc31965
  - user: |-
      Typed second.
  - assistant: |-
      fixture 61: Typed second.
    usage: {input: 10, output: 5}
    key: c2032adb35478caf7d9f8adee8b988a3/9a16934b1a6b
end: true
