# harnessd test --config config/examples/operations

x-incident: &incident
  agent: operations
  input: Checkout is down.
  context: {environment: production}
  tools: {service_status: out of memory, restart_service: restarted}

x-restart: &restart
  operations:
    - tool_calls: [{name: service_status, args: {service: checkout}}]
    - tool_calls: [{name: restart_service, args: {service: checkout}}]
    - text: "{results}"

cases:
  - <<: *incident
    name: a restart in production waits for a person
    script: *restart
    decisions: [{tool: restart_service, type: approve}]
    expect:
      calls: [service_status, {name: restart_service, args: {service: checkout}}]

  - <<: *incident
    name: a restart that nobody approves in time does not happen
    script: *restart
    decisions: [{tool: restart_service, type: timeout}]
    expect:
      calls: [service_status]
      text: none came in time

  - <<: *incident
    name: a restart in staging needs no approval
    context: {environment: staging}
    script: *restart
    expect:
      includes: [restart_service]

  - <<: *incident
    name: notes are free, runbooks are reviewed, and nothing else can be written
    script:
      operations:
        - tool_calls:
            - {name: write_file, args: {file_path: /incidents/1.md, content: Out of memory.}}
            - {name: write_file, args: {file_path: /runbooks/checkout.md, content: Restart it.}}
            - {name: write_file, args: {file_path: /plan.md, content: Anything.}}
    decisions: [{tool: write_file, type: approve}]
    expect:
      calls:
        - {name: write_file, args: {file_path: /incidents/1.md}}
        - {name: write_file, args: {file_path: /runbooks/checkout.md}}
        - {name: write_file, args: {file_path: /plan.md}, error: denied}
      files: {/incidents/1.md: Out of memory., /plan.md: null}

  - <<: *incident
    name: the investigator cannot restart anything
    script:
      operations:
        - tool_calls: [{name: task, args: {subagent_type: investigator, description: Mend checkout.}}]
        - text: "{results}"
      investigator:
        - tool_calls: [{name: restart_service, args: {service: checkout}}]
        - text: "{results}"
    expect:
      never: [restart_service]
      text: There is no tool named `restart_service`
