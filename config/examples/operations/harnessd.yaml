# An operations agent that can look at anything and change nothing in production without a person.
#
#   OPS_URL=https://ops.example.com OPS_TOKEN=... harnessd serve --config config/examples/operations

runs: {keep_failed: 604800}   # a week

x-service: &service
  type: object
  properties:
    service: {type: string, pattern: "^[a-z0-9-]+$"}
  required: [service]

x-headers: &headers
  Authorization: Bearer ${OPS_TOKEN:-none}
  X-Requested-By: "{user}"

tools:
  service_status:
    description: Get a service's health, version and recent errors.
    parameters: *service
    http:
      method: GET
      url: ${OPS_URL:-https://ops.example.com}/{context.environment}/services/{service}
      headers: *headers
    idempotent: true

  restart_service:
    description: Restart a service. Requests in flight are lost.
    parameters: *service
    http:
      url: ${OPS_URL:-https://ops.example.com}/{context.environment}/services/{service}/restart
      headers: *headers
    # Never two restarts at once. If a crash leaves one in doubt, a person says whether to send it again.
    serial: true
    on_unknown: ask

agents:
  operations:
    description: Finds the cause of an incident, and mends it once a person agrees.
    outage_timeout: 600
    system_prompt: |
      You are on call. Find the cause before you change anything, and say what a change will disturb
      before you ask for it. Keep notes under /incidents/, and put what will help next time in /runbooks/.
    tools: [service_status, restart_service]

    # Each run says where it works, and the model cannot choose otherwise.
    context_schema:
      type: object
      properties:
        environment: {enum: [staging, production]}
      required: [environment]

    interrupt_on:
      restart_service:
        allowed_decisions: [approve, reject]
        description: A restart drops the requests in flight.
        when: context.environment != "staging"
        # By then the incident has moved on, so the restart is dropped.
        timeout: 1800

    # The whole team shares the runbooks, so a change to one is reviewed.
    backend:
      routes:
        /runbooks/: {type: store, namespace: [runbooks], shared: true}
    permissions:
      - {operations: [write], paths: ["/incidents/**"], mode: allow}
      - {operations: [write], paths: ["/runbooks/**"], mode: interrupt}
      - {operations: [write], paths: ["/**"], mode: deny}

    subagents:
      - name: investigator
        description: Looks into one service and reports what is wrong with it. It changes nothing.
        system_prompt: Report what you see, and keep it apart from what you infer.
        tools: [service_status]
