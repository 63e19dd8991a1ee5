# A research agent with subagents and skills.
#
#   ANTHROPIC_API_KEY=... harnessd serve --config config/examples/research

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

  read_article:
    description: Get the text of a Wikipedia article by its exact title.
    parameters:
      type: object
      properties:
        title: {type: string}
      required: [title]
    http:
      method: GET
      url: https://en.wikipedia.org/w/api.php
      query: {action: query, prop: extracts, explaintext: "1", redirects: "1", format: json, titles: "{title}"}
    idempotent: true

agents:
  research:
    description: Researches a question and writes a brief with sources.
    outage_timeout: 600
    run_prompt: Today is {date}.
    system_prompt: |
      You lead research. Split the question into parts that do not depend on each other, and give each
      to a researcher. Write the brief to /brief.md, have the checker go over it, and mend what it finds.

    # The skills are kept in git beside this file, and the agent cannot change them.
    backend:
      routes:
        /skills/: {type: filesystem, root_dir: skills, read_only: true}
    skills: [/skills/]

    # For the lead and all its subagents together. At the cap, a person is asked for more.
    budget: {model_calls: 200, seconds: 1800, on_exceeded: ask}

    max_concurrent: 4
    subagents:
      - name: researcher
        description: Answers one narrow question from sources, and names them.
        system_prompt: |
          Search, read, and answer the one question that you were given. Give each finding with the
          title of its source. Say so if the sources disagree or say nothing.
        tools: [search, read_article]
        # Its long articles stay out of the lead's files.
        files: isolated

      - name: checker
        description: Checks the claims in a file against their sources.
        system_prompt: You check claims. Report each that its source does not support.
        tools: [read_article]
        skills: [/skills/]
        permissions:
          - {operations: [write], paths: ["/**"], mode: deny}
        response_format:
          title: verdict
          type: object
          properties:
            unsupported: {type: array, items: {type: string}}
          required: [unsupported]
          additionalProperties: false
