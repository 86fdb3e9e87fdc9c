format: 1
name: derivativebot
settings:
  model: "local:1.7B"
lines:
- messages:
  - system: |-
      You are a calculus tutor. Give the derivative, then name the rule that you used. Be brief.
  - user: |-
      What is the derivative of f(x) = x^2?
  - assistant: |-
      Derivative of f(x) = x^2 is 2x, using the Power Rule.
    usage: {input: 49, output: 22, usd: 0.0}
    key: 0ea0b027adf50ccbb90ef9d6cf46fbc8/298195e87252
  - user: |-
      What is the derivative of f(x) = sin(x)?
  - assistant: |-
      Derivative of f(x) = sin(x) is cos(x), using the Chain Rule.
    usage: {input: 95, output: 23, cached: 70, usd: 0.0}
    key: fa0c92c01d93443c2fe301c1850ae760/01db38c41d22
  - user: |-
      What is the derivative of f(x) = e^x?
  - assistant: |-
      Derivative of f(x) = e^x is e^x, using the Exponential Rule.
    usage: {input: 142, output: 24, cached: 117, usd: 0.0}
    key: 19ec2696866a31c18c2407305bd0890a/0e1118a567de
  - user: |-
      What is the derivative of f(x) = ln(x)?
  - assistant: |-
      Derivative of f(x) = ln(x) is 1/x, using the Logarithmic Rule.
    usage: {input: 191, output: 27, cached: 165, usd: 0.0}
    key: d0103ee0b5001ed183905948eb5770d9/da517ff42d69
end: true
