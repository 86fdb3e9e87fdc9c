format: 1
name: fix_config
settings:
  model: "local:1.7B"
  max_tokens: 100
  temperature: 0
  tools:
  - {name: check_config, takes: "", description: "Check the configuration file for errors."}
  - {name: set_port, takes: "port: int", description: "Write a new port to the configuration file."}
lines:
- messages:
  - user: |-
      Check the configuration file.
  - assistant: ""
    calls:
    - {name: check_config, arguments: "{}", id: KnmTOWGV95ZedSJRij7yj3Xt34H5GxAU}
    usage: {input: 215, output: 24, usd: 0.0}
    key: 016e820e0c80ac36135440752f17f438/c4a90af1c4d2
  - tool: |-
      The check failed: the port is 80, and must be 8080.
    of: check_config
    source: code
    code: "951e8c8536cb"
    key: e05a05009213fa61924dcb129f46731e/7ab05624c9fb
  - assistant: |-
      The check failed: the port is 80, and must be 8080.
    usage: {input: 271, output: 21, cached: 238, usd: 0.0}
    key: 43f21c8fe2614cbe1710b7c007e42c9a/03d042b39bb9
  - user: |-
      Set the correct port.
  - assistant: ""
    calls:
    - {name: set_port, arguments: '{"port": 8080}', id: ft9INWlbzzvApZP5siU3BjC1Ew1OXPzL}
    usage: {input: 307, output: 31, cached: 291, usd: 0.0}
    key: 11da1f4831773d7fcdfcbc8371e2e5cd/b7925a5f4a19
  - tool: |-
      The port is now 8080.
    of: set_port
    source: code
    code: "88b58951e6c6"
    key: ed6c84434cc94ebf2d5958bb1e141b5e/aafbc24d5298
  - assistant: |-
      The port is now 8080.
    usage: {input: 360, output: 11, cached: 337, usd: 0.0}
    key: f3373924d8669dccc8c960d29393433c/fdef584ceb26
  - user: |-
      Check it again.
  - assistant: ""
    calls:
    - {name: check_config, arguments: "{}", id: LnG34gqi0tDqolRaG5atYw6rJ6TRJ5Pg}
    usage: {input: 385, output: 24, cached: 370, usd: 0.0}
    key: b48cc3e36b680834cc939dd72f6990fc/c4a90af1c4d2
  - tool: |-
      The check passed.
    of: check_config
    source: code
    code: "951e8c8536cb"
    key: ff61614a3a59a68bd34c4d9ad5a50bc0/41d6ba898270
  - assistant: |-
      The check passed.
    usage: {input: 425, output: 5, cached: 408, usd: 0.0}
    key: 54cfcbc97b3d0446c6301c2a80ccd4a5/0748b722c167
end: true
