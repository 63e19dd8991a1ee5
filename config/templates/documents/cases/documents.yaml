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
    name: a figure that could be misread is not added up, and neither is a label
    input: {messages: Report on this., files: {/sales.csv: "sep=;\nzip;net;gross\n10115;1.200;1.200,5\n20095;950;4\n"}}
    expect:
      files:
        /out/report.md: |
          - **zip**: 2 different
          - **net**: not added up, since the dot in “1.200” may mark decimals or thousands
          - **gross**: not added up, since “1.200,5” is no plain number such as 1234.5

  - <<: *case
    name: a row of totals is not counted again
    input: {messages: Report on this., files: {/sales.csv: "\"Name, full, legal\";sales\nA;10\nB;5\nTotal;15\n"}}
    expect:
      files: {/out/report.md: "**sales**: total 15, from 5 to 10"}

  - <<: *case
    name: a broken table is named, and does not keep the others out
    input:
      messages: Report on these.
      files: {/a.csv: "region,sales\n\nNorth,1,200\n", /b.csv: "North,7\nSouth,8\n", /c.csv: "sales\n3\n"}
    expect:
      text: {matches: "(?s)on c.csv.*a.csv is left out: line 3 has 3 cells.*b.csv is left out: it needs a row of headings"}
