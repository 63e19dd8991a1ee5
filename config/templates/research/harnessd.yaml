# A research workflow, whose steps are in report.js. README.md has a walk through it.

runs: {keep_failed: 604800}   # a week

tools:
  search:
    description: Search Wikipedia. Gives titles and snippets.
    parameters:
      type: object
      properties:
        query: {type: string}
      required: [query]
    http:
      method: GET
      url: https://en.wikipedia.org/w/api.php
      query: {action: query, list: search, format: json, srsearch: "{query}"}
    idempotent: true

# What the subagents say until they have a real model.
x-script: &script
  name: scripted:research
  pace: 0.02
  steps:
    - when: What must the user be asked
      tool_calls: [{name: structured_response, args: {question: Who is the report for?}}]
    - when: Split this into topics
      tool_calls: [{name: structured_response, args: {topics: [its history, its use today]}}]
    - {when: ", for this brief:", text: "I am a script, not a model, so I have searched for nothing."}
    - text: "# Report\n\n{input}"

agents:
  report:
    description: Researches a question, and writes a report to /report.md.
    program: {file: report.js}
    model: *script    # For a real one: anthropic:claude-sonnet-4-6
    tools: [ask_user]
    outage_timeout: 600

    # For all its subagents together. At the cap, a person is asked for more.
    budget: {model_calls: 100, on_exceeded: ask}

    max_concurrent: 4
    subagents:
      - name: planner
        description: Finds what is unclear in a request, and splits it into topics.
        system_prompt: You plan research. Ask only what would change the work.
        tools: []

      - name: researcher
        description: Researches one topic.
        system_prompt: Research the one topic that you were given. Give each finding with the title of its source.
        tools: [search]
        files: isolated

      - name: writer
        description: Writes a report from notes.
        system_prompt: Write a short report in Markdown from the notes alone. Name the sources, and say what is missing.
        tools: []
