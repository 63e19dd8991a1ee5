# Every test server has these, beside the config that its test gives.

providers:
  mock: {api: openai-chat, base_url: "${MOCK_URL}/v1", api_key: test}
  mock-anthropic: {api: anthropic, base_url: "${MOCK_URL}", api_key: test}

tools:
  record:
    description: Record a side effect under a key.
    parameters: {type: object, properties: {key: {type: string}}, required: [key]}
    http: {url: "${MOCK_URL}/tools/record"}
  blob:
    description: Return a text of the given size.
    parameters: {type: object, properties: {size: {type: integer}}, required: [size]}
    http: {url: "${MOCK_URL}/tools/blob"}
    idempotent: true
  fail:
    description: Fail with status 500.
    parameters: {type: object}
    http: {url: "${MOCK_URL}/tools/fail"}
