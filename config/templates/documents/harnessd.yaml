# A document agent: a table comes in, and a report goes out. README.md has a walk through it.

runs: {keep_failed: 604800}   # a week

# What the agent does until it has a real model.
x-script: &script
  name: scripted:reporter
  pace: 0.02
  steps:
    - text: I am a script, not a model. Whatever you ask, I report on the CSV files that you have sent.
      tool_calls: [{name: read_file, args: {file_path: /skills/table-report/SKILL.md}}]
    - tool_calls:
        - {name: execute, args: {command: python3 /skills/table-report/scripts/summarize.py . out/report.md}}
    - text: "{results}"

agents:
  reporter:
    description: Turns the tables that you send it into a report.
    model: *script    # For a real one: anthropic:claude-sonnet-4-6
    system_prompt: |
      You write short reports from the user's files. Compute each figure with a command, and never by reading.
      Put what you make in /out/, and name it in your answer.
    run_prompt: Today is {date}.
    tools: [ask_user]
    skills: [/skills/]
    outage_timeout: 600
    budget: {model_calls: 60, on_exceeded: ask}

    # It has no network, so what is uploaded stays here, apart from what the model is sent.
    backend:
      type: sandbox
      durable: true
      routes:
        # With `mount`, commands find a skill's scripts at the path that the skill names.
        /skills/: {type: filesystem, root_dir: ./skills, read_only: true, mount: true}
