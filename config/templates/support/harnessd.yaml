# A support assistant that serves the customers of several shops. README.md has a walk through it.

runs: {keep_failed: 604800}   # a week

tools:
  find_order: {python: "shop:find_order", idempotent: true}
  # It knows a call again by its idempotency key, so one that a crash cut off may be sent again.
  refund: {python: "shop:refund", idempotent: true}

# What the agent says until it has a real model.
x-script: &script
  name: scripted:support
  pace: 0.02
  steps:
    - {when: 'tool="refund" status="success"', text: Your refund has been approved and paid.}
    - {when: 'tool="refund" status="error"', text: I am sorry. Your refund was not made.}

    - when: refund
      tool_calls: [{name: find_order, args: {number: A-100}}]
    - when: refund
      text: "This is your latest order: {results}"
      tool_calls:
        - {name: ask_user, args: {question: What is wrong with it?, options: [It is broken, It never came]}}
    - when: refund
      text: A colleague must approve a refund. You can write to me meanwhile.
      tool_calls: [{name: refund, args: {number: A-100, reason: "{results}"}}]
    - {when: refund, text: "{results}"}

    - tool_calls: [{name: find_order, args: {number: A-100}}]
    - text: "I am a script, not a model, and I know only order A-100: {results}"

agents:
  support:
    description: Answers questions about orders, and refunds them.
    model: *script    # For a real one: anthropic:claude-sonnet-4-6
    system_prompt: |
      You are a shop's support assistant. Look an order up before you speak of it, and ask if you lack its number.
      Ask what is wrong before you refund. A person approves each refund, so promise none before you have its result.
    run_prompt: Today is {date}. You serve {user}, a customer of {tenant}.
    tools: [find_order, refund, ask_user]
    outage_timeout: 600
    budget: {model_calls: 30}

    interrupt_on:
      refund:
        description: A customer asks for a refund.
        allowed_decisions: [approve, reject]
        approvers: ["role:approver"]
        self_approval: false
        # The customer can go on talking, and the refund is made whenever it is approved.
        on_new_input: keep
