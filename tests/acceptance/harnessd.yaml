# The agents that the acceptance suite and the benchmark talk to. MODEL_URL is the address of
# scripted_model.py.

providers:
  mock:
    api: openai-chat
    base_url: ${MODEL_URL}/v1
    api_key: test
  mock-anthropic:
    api: anthropic
    base_url: ${MODEL_URL}
    api_key: test

tools:
  record:
    description: Record a side effect under a key.
    parameters:
      type: object
      properties:
        key: {type: string}
        sleep_ms: {type: integer}
      required: [key]
    http:
      url: ${MODEL_URL}/tools/record
  blob:
    description: Return a text of the given size.
    parameters:
      type: object
      properties:
        size: {type: integer}
      required: [size]
    http:
      url: ${MODEL_URL}/tools/blob
    idempotent: true
  fail:
    description: Fail with an HTTP status.
    parameters:
      type: object
      properties:
        status: {type: integer}
    http:
      url: ${MODEL_URL}/tools/fail

agents:
  basic:
    model: mock:plain
    system_prompt: You are the basic agent.
    tools: [record, blob, fail]
    subagents:
      - name: researcher
        description: Looks things up.
        system_prompt: You are the researcher.
        tools: [blob]

  claude:
    model: mock-anthropic:claude-sonnet-4-6
    system_prompt: You are the claude agent.
    tools: [record, blob, fail]

  guarded:
    model: mock:plain
    system_prompt: You are the guarded agent.
    tools: [record, blob, fail]
    interrupt_on:
      record: true
      edit_file:
        allowed_decisions: [approve, reject]
    permissions:
      - {operations: [read, write], paths: ["/secrets/public/**"], mode: allow}
      - {operations: [read, write], paths: ["/secrets/**"], mode: deny}
      - {operations: [write], paths: ["/prod/**"], mode: interrupt}

  learner:
    model: mock:plain
    system_prompt: You are the learner.
    skills: [/skills/base/, /skills/team/]
    memory: [/memories/AGENTS.md]
    backend:
      type: state
      routes:
        /memories/: {type: store, namespace: [learner]}

  tight:
    model:
      name: mock:ctx-16000
      context_window: 16000
    system_prompt: You are the tight agent.
    tools: [record, blob]
