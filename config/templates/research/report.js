// Clarify, plan, research in parallel, write.

const CLARIFICATION = {
  type: "object",
  properties: { question: { type: ["string", "null"], description: "Null if the request is clear enough." } },
  required: ["question"],
  additionalProperties: false,
};

const PLAN = {
  type: "object",
  properties: { topics: { type: "array", items: { type: "string" }, minItems: 1, maxItems: 5 } },
  required: ["topics"],
  additionalProperties: false,
};

/** @param {{ text: string }} input */
export default async function ({ text }) {
  const brief = await clarify(text);

  /** @type {{ topics: string[] }} */
  const { topics } = await task({
    subagentType: "planner",
    description: `Split this into topics that can be researched apart:\n\n${brief}`,
    responseSchema: PLAN,
  });
  console.log(`Researching ${topics.join(", ")}`);
  const findings = await Promise.allSettled(topics.map((topic) => research(topic, brief)));
  const failures = findings.filter((finding) => finding.status === "rejected");
  if (failures.length === topics.length) throw failures[0].reason;
  // A topic that fails leaves a gap in the report, and does not stop it.
  const notes = findings.map((finding, at) => {
    const note = finding.status === "fulfilled" ? finding.value : `This was not researched: ${finding.reason.message}`;
    return `## ${topics[at]}\n${note}`;
  });

  const report = await task({ subagentType: "writer", description: [brief, ...notes].join("\n\n") });
  await tools.write_file({ file_path: "/report.md", content: report });
  return report;
}

/**
 * The request, with the user's answer to one question if it needs one.
 * @param {string} request
 */
async function clarify(request) {
  const { question } = await task({
    subagentType: "planner",
    description: `What must the user be asked before this can be researched?\n\n${request}`,
    responseSchema: CLARIFICATION,
  });
  return question ? `${request}\n\n${question}\n${await tools.ask_user({ question })}` : request;
}

/**
 * @param {string} topic
 * @param {string} brief
 */
function research(topic, brief) {
  return task({ subagentType: "researcher", description: `Research ${topic}, for this brief:\n\n${brief}` });
}
