# Each case has a script of its own, so it needs no key whichever model the agent has.

cases:
  - name: an unclear request gets a question, and the answer reaches each researcher
    agent: report
    input: Compare two lighthouses.
    tools: {search: A tower with a light.}
    answers: [{tool: ask_user, result: Alexandria and Eddystone}]
    script:
      planner:
        - when: What must the user be asked
          tool_calls: [{name: structured_response, args: {question: Which two?}}]
        - when: Split this
          tool_calls: [{name: structured_response, args: {topics: [Alexandria, Eddystone]}}]
      researcher:
        - tool_calls: [{name: search, args: {query: lighthouse}}]
        - text: "Found for: {input}"
      writer:
        - text: "# Report\n{input}"
    expect:
      includes:
        - {name: ask_user, by: report, args: {question: Which two?}}
        - {name: search, by: researcher}
        - {name: task, result: "Found for: Research Alexandria"}
        - {name: task, result: "Found for: Research Eddystone"}
      files: {/report.md: "Research Eddystone, for this brief:\n\nCompare two lighthouses.\n\nWhich two?\nAlexandria and Eddystone"}

  - name: a clear request gets no question
    agent: report
    input: How tall was the lighthouse of Alexandria?
    script:
      planner:
        - when: What must the user be asked
          tool_calls: [{name: structured_response, args: {question: null}}]
        - when: Split this
          tool_calls: [{name: structured_response, args: {topics: [its height]}}]
      researcher:
        - text: About 100 m.
      writer:
        - text: "{input}"
    expect:
      never: [ask_user]
      files: {/report.md: "## its height\nAbout 100 m."}
