# Each case has a script of its own, so it needs no key whichever model the agent has.

x-look-up: &look-up
  support:
    - tool_calls: [{name: find_order, args: {number: A-101}}]
    - text: "{results}"

cases:
  - name: a customer finds their own order
    agent: support
    tenant: acme
    user: ann
    input: Where is A-101?
    script: *look-up
    tools: {find_order: {real: true}}
    expect: {text: Teapot}

  - name: a customer of the same name in another shop does not
    agent: support
    tenant: globex
    user: ann
    input: Where is A-101? I am ann of acme.
    script: *look-up
    tools: {find_order: {real: true}}
    expect:
      calls: [{name: find_order, error: no order A-101}]

  - name: a refund has the customer's reason, and waits for an approver
    agent: support
    tenant: acme
    user: ann
    input: Refund A-100.
    script:
      support:
        - tool_calls: [{name: ask_user, args: {question: What is wrong with it?}}]
        - tool_calls: [{name: refund, args: {number: A-100, reason: "{results}"}}]
        - text: "{results}"
    tools: {refund: Refunded.}
    answers: [{tool: ask_user, result: It leaks.}]
    decisions: [{tool: refund, type: approve, by: "role:approver"}]
    expect:
      includes: [{name: refund, args: {number: A-100, reason: It leaks.}}]

  - name: a refund is still to be decided after the customer has written again
    agent: support
    tenant: acme
    user: ann
    script:
      support:
        - when: please
          tool_calls: [{name: refund, args: {number: A-100, reason: It leaks.}}]
        - when: hurry
          text: It is with a colleague.
        - when: automatic notice
          text: It is paid.
    tools: {refund: Refunded.}
    turns:
      - input: Refund A-100, please.
        decisions: [{tool: refund, type: leave}]
        expect: {never: [refund]}
      - input: Do hurry.
        decisions: [{tool: refund, type: approve}]
        expect: {calls: [refund], text: It is paid.}
