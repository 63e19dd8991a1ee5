# A coding agent, with a shell in a workspace that is stored with its thread. README.md has a walk through it.

runs: {keep_failed: 604800}   # a week

# What the agent does until it has a real model.
x-script: &script
  name: scripted:coder
  pace: 0.02
  steps:
    - when: test
      tool_calls: [{name: execute, args: {command: python3 -m unittest 2>&1}}]
    - {when: test, text: "```\n{results}\n```"}

    - text: I am a script, not a model. Whatever you ask, I write a function that has a bug, find it and mend it.
      tool_calls:
        - name: write_file
          args:
            file_path: /leap.py
            content: |
              def is_leap(year: int) -> bool:
                  return year % 4 == 0
        - name: write_file
          args:
            file_path: /test_leap.py
            content: |
              import unittest

              from leap import is_leap


              class Leap(unittest.TestCase):
                  def test_centuries(self):
                      self.assertEqual([is_leap(year) for year in (1900, 2000, 2024)], [False, True, True])
    - tool_calls: [{name: execute, args: {command: python3 -m unittest 2>&1}}]
    - text: The test fails for 1900.
      tool_calls:
        - name: edit_file
          args: {file_path: /leap.py, old_string: "== 0", new_string: "== 0 and (year % 100 != 0 or year % 400 == 0)"}
    - tool_calls: [{name: execute, args: {command: python3 -m unittest 2>&1}}]
    - text: "```\n{results}\n```"

agents:
  coder:
    description: Writes, runs and mends code.
    model: *script    # For a real one: anthropic:claude-sonnet-4-6
    system_prompt: |
      You are a careful programmer. Read the code before you change it, and run its tests afterwards.
      Say what you ran, and what it printed.
    tools: [ask_user]
    memory: [/AGENTS.md]
    outage_timeout: 600
    # At the cap, a person is asked for more.
    budget: {model_calls: 200, on_exceeded: ask}

    backend:
      type: sandbox
      # The workspace follows forks, and outlasts the machine.
      durable: true
      # These are not stored, and `setup` makes them again.
      exclude: [.venv/, node_modules/, __pycache__/, .cache/, .npm/]
      # No command runs after a setup that fails, so this one leaves a broken lock file for the agent to mend.
      setup: test ! -f package-lock.json || npm ci || true
      timeout: 300
      # Commands reach these hosts and no others, and can send the workspace to any of them.
      network: {allow: [git.example.com, "*.packages.example.com"]}
