format: 1
name: value
lines:
- messages:
  - value: |-
      {"day": {"$datetime.date": "2027-01-02"}, "price": {"$decimal.Decimal": "1.50"}, "pair": {"$tuple": [1, null]}}
    source: code
    key: 2742f30c9929b817a4055c4d1ac0dd62/6c633f05080a
end: true
