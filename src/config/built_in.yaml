# What the server has when it is given no config.

agents:
  general:
    description: A general agent, on the first well-known provider that has a key in the environment.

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
