# Each case has a script of its own, so it needs no key whichever model the agent has. The commands are real.

cases:
  - name: a command sees what the file tools wrote, in a later turn too
    agent: coder
    tools: {execute: {real: true}}
    script:
      coder:
        - when: write
          tool_calls: [{name: write_file, args: {file_path: /answer.py, content: print(6 * 7)}}]
        - {when: write, text: Written.}
        - when: run
          tool_calls: [{name: execute, args: {command: python3 answer.py > answer.txt}}]
        - {when: run, text: Run.}
    turns:
      - input: Write it.
      - input: Run it.
        expect: {files: {/answer.txt: "42"}}

  - name: a command has no network but the allow-list's proxy
    agent: coder
    input: Look around.
    tools: {execute: {real: true}}
    script:
      coder:
        - tool_calls:
            - name: execute
              args: {command: 'echo "devices=$(grep -c : /proc/net/dev) proxy=$${HTTPS_PROXY:+set}"'}
        - text: "{results}"
    expect: {text: devices=1 proxy=set}
