# cargo run --example extend -- serve --config docs/examples/extend.yaml
agents:
  counter:
    model: counter
    tools: [count_words]
    middleware: [audit]
    state:
      audit: {reducer: append}
