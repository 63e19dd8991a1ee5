# What the server has when it is given no config.

agents:
  general:
    description: A general agent, on the first well-known provider that has a key in the environment.
    outage_timeout: 600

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

        - when: &tour Take the tour
          text: I will plan a small job, hand part of it to a subagent, ask you a question, and wait for approval to write a file.
          tool_calls:
            - name: write_todos
              args:
                todos:
                  - {content: Compare the two databases, status: in_progress}
                  - {content: Draft a config, status: pending}
            - name: task
              args: {subagent_type: researcher, description: Compare SQLite and Postgres for running harnessd.}
        - when: *tour
          tool_calls:
            - name: ask_user
              args: {question: "Which database will you start with?", options: [SQLite, Postgres]}
        - when: *tour
          text: "You chose {results}. An agent's config is the same on either. Here is your first, if you approve."
          tool_calls:
            - name: write_file
              args:
                file_path: /harnessd.yaml
                content: |
                  agents:
                    assistant:
                      model: anthropic:claude-sonnet-4-6
                      interrupt_on: {write_file: true}
        - when: *tour
          text: An agent can also write a program that calls its tools. This one looks for the file.
          tool_calls:
            - name: eval
              args:
                code: |
                  const listing = await tools.ls({ path: "/" });
                  listing.includes("harnessd.yaml") ? await tools.read_file({ file_path: "/harnessd.yaml" }) : "Not written."
        - when: *tour
          tool_calls:
            - name: write_todos
              args:
                todos:
                  - {content: Compare the two databases, status: completed}
                  - {content: Draft a config, status: completed}
        - when: *tour
          text: |
            That was the tour. Each step was saved as it happened, and **Runs** shows them all, with what each call was sent.
            The file is under **Files**. Edit your message to start another version of this conversation.

            To talk to a real model, start the server with a key and pick `general`:

            ```sh
            ANTHROPIC_API_KEY=... harnessd serve
            ```
    tools: [ask_user]
    middleware: [{interpreter: {tools: [ls, read_file], subagents: false}}]
    subagents:
      - name: researcher
        description: A script too. It answers one question.
        model:
          name: scripted:researcher
          pace: 0.04
          steps:
            - text: |
                | Database | Set-up | Servers |
                | --- | --- | --- |
                | SQLite | None: it is one file | One |
                | Postgres | A connection URL | As many as you need |
    interrupt_on:
      write_file: true
