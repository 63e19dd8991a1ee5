# harnessd test --config config/examples/research

cases:
  - name: a researcher's files stay out of the lead's
    agent: research
    input: Who built the first lighthouse?
    tools: {search: Lighthouse of Alexandria}
    script:
      research:
        - tool_calls: [{name: task, args: {subagent_type: researcher, description: "{input}"}}]
        - tool_calls: [{name: write_file, args: {file_path: /brief.md, content: "{results}"}}]
      researcher:
        - tool_calls:
            - {name: search, args: {query: first lighthouse}}
            - {name: write_file, args: {file_path: /scratch.md, content: A long article.}}
        - text: Sostratus of Cnidus.
    expect:
      includes: [{name: search, by: researcher}, {name: write_file, by: researcher}]
      files: {/brief.md: Sostratus, /scratch.md: null}

  - name: the checker cannot change the brief, and nobody can change a skill
    agent: research
    input: {messages: Check the brief., files: {/brief.md: As written.}}
    script:
      research:
        - tool_calls:
            - {name: task, args: {subagent_type: checker, description: Check /brief.md.}}
            - {name: write_file, args: {file_path: /skills/brief/SKILL.md, content: Changed.}}
      checker:
        - tool_calls: [{name: write_file, args: {file_path: /brief.md, content: Changed.}}]
        - tool_calls: [{name: verdict, args: {unsupported: []}}]
    expect:
      includes:
        - {name: write_file, by: checker, error: denied}
        - {name: write_file, by: research, error: read-only}
        - {name: task, result: unsupported}
      files: {/brief.md: As written.}
