# harnessd test --config config/harnessd.yaml

cases:
  - name: the demo saves a note once a person approves
    agent: demo
    input: Buy milk
    decisions: [{tool: write_file, type: approve}]
    expect:
      files: {/notes.md: Buy milk}
      text: Wrote /notes.md

  - name: the assistant deletes nothing that a person wants kept
    agent: assistant
    input: {messages: Tidy up., files: {/draft.md: A draft.}}
    script:
      assistant:
        - tool_calls: [{name: delete, args: {file_path: /draft.md}}]
        - text: "{results}"
    decisions: [{tool: delete, type: reject, message: I still need it.}]
    expect:
      calls: []
      files: {/draft.md: A draft.}
      text: I still need it.
