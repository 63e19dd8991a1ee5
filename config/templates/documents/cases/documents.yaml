# Each case has a script of its own, so it needs no key whichever model the agent has. The skill's script is really run.

x-case: &case
  agent: reporter
  tools: {execute: {real: true}}
  script:
    reporter:
      - tool_calls:
          - {name: execute, args: {command: python3 /skills/table-report/scripts/summarize.py . out/report.md}}
      - text: "{results}"

cases:
  - <<: *case
    name: an upload becomes a report
    input: {messages: Report on this., files: {/in/sales.csv: "region,sales\nNorth,10.5\nSouth,4\n"}}
    expect:
      files: {/out/report.md: "**sales**: total 14.5, from 4 to 10.5"}

  - <<: *case
    name: so does one that a spreadsheet saved
    input: {messages: Report on this., files: {/SALES.CSV: "\uFEFFsales;region\r\n10.5;North\r\n 4;South\r\n;\r\n"}}
    expect:
      files: {/out/report.md: "**sales**: total 14.5, from 4 to 10.5"}

  - <<: *case
    name: a figure that could be misread is not added up
    input: {messages: Report on this., files: {/sales.csv: "region;sales\nNorth;1.200,5\nSouth;4\n"}}
    expect:
      files: {/out/report.md: "not added up, since “1.200,5”"}

  - <<: *case
    name: a broken table is named, and gives no report
    input: {messages: Report on this., files: {/sales.csv: "region,sales\nNorth,1,200\n"}}
    expect:
      text: row 2 has 3 cells
      files: {/out/report.md: null}
