# For growth.py, beside the acceptance suite's config.
agents:
  sleeper: {model: "mock:plain", tools: [sleep]}
