# A starter config. It runs as it is, with no key:
#
#   harnessd check --config harnessd.yaml         lists every fault, with its line
#   harnessd explain demo --config harnessd.yaml  shows what an agent was compiled to
#   harnessd serve --config harnessd.yaml
#
# `harnessd schema` prints a JSON Schema of this file for your editor.
# A value can use the environment, as ${NAME} or ${NAME:-default}.

# listen: 127.0.0.1:8123
# database_url: postgres://harnessd:${DATABASE_PASSWORD}@localhost/harnessd

runs:
  # Seconds that a failed run stays in `harnessd runs list`, even if it has no thread of its own.
  keep_failed: 604800

# Well-known providers need no entry: set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY.
# providers:
#   local:
#     api: openai-chat
#     base_url: http://localhost:8080/v1

# A tool calls a URL or runs a program. An agent gets it by listing it under `tools`.
tools:
  today:
    description: Get today's date and the time, in UTC.
    command:
      argv: [date, -u]
    idempotent: true
  # create_ticket:
  #   description: Open a ticket in the tracker.
  #   parameters:
  #     type: object
  #     properties:
  #       title: {type: string}
  #     required: [title]
  #   http:
  #     url: https://tracker.example.com/api/tickets
  #     headers:
  #       Authorization: Bearer ${TRACKER_TOKEN}

agents:
  # Every agent has file tools, a todo list, a general-purpose subagent and summarization.
  assistant:
    description: A general assistant that remembers its user.
    # Without `model`, it uses the first well-known provider that has a key. Until one has, it is
    # listed as unavailable and the other agents serve.
    # model: anthropic:claude-sonnet-4-6
    system_prompt: You are a careful assistant. Keep drafts and findings in files.
    # It follows each message, so that the system prompt stays the same and the provider can cache it.
    run_prompt: You are talking with {user}, on {date}.
    # With `ask_user` it can ask a question and wait for the answer. `sleep` is built in too.
    tools: [today, ask_user]

    # If the provider is down or overloaded, a run keeps trying for this many seconds before it fails.
    outage_timeout: 600

    # Files live in the thread, but those under /memories/ are shared by all of a user's threads.
    backend:
      type: state
      routes:
        /memories/: {type: store, namespace: [memories]}
    memory: [/memories/AGENTS.md]

    # The run pauses, for as long as it takes, until a person decides. With `keep`, a new message
    # does not drop the call.
    interrupt_on:
      delete: {on_new_input: keep}

    subagents:
      - name: critic
        description: Reads a draft in a file and lists its mistakes and gaps.
        system_prompt: You review drafts. Report only real problems, the worst first.
        tools: []

  # The `scripted` provider replays these steps. Use it to try your own tools and approvals too.
  demo:
    description: A script, not a model. It shows streaming and an approval without a key.
    model:
      name: scripted:demo
      pace: 0.02
      steps:
        - text: >-
            Hello! I am a script, not a model, so I need no key. I will save your message to /notes.md,
            which needs your approval.
          tool_calls:
            - {name: write_file, args: {file_path: /notes.md, content: "{input}"}}
        - text: "Thank you for deciding. The tool's result was: {results}"
    interrupt_on:
      write_file: true
