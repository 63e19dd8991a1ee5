// The API's JSON, as far as the console reads it. `/openapi.json` has the rest.

/** @typedef {Record<string, unknown>} JsonObject */

/**
 * @typedef {object} Me
 * @property {string} identity
 * @property {string} [tenant]
 * @property {string[]} roles
 * @property {boolean} auth Whether the server asks for credentials.
 */

/**
 * @typedef {object} ContentBlock
 * @property {string} type
 * @property {string} [text]
 * @property {string} [name] Of a server tool.
 * @property {{ url?: string | null, title?: string | null }[]} [annotations] The sources of a text.
 * @property {string} [base64]
 * @property {string} [mime_type]
 * @property {string | { url: string }} [image_url]
 */

/**
 * @typedef {object} ToolCall
 * @property {string} id
 * @property {string} name
 * @property {JsonObject | string} args Text while it is being written, and if it is not valid JSON.
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {"human" | "ai" | "tool" | "system"} type
 * @property {string | (string | ContentBlock)[]} content
 * @property {string | null} [name]
 * @property {ToolCall[]} [tool_calls]
 * @property {ToolCall[]} [invalid_tool_calls]
 * @property {string} [tool_call_id]
 * @property {"success" | "error"} [status]
 * @property {{ reasoning_content?: string } & JsonObject} [additional_kwargs]
 * @property {{ finish_reason?: string, model_provider?: string, model_name?: string }} [response_metadata]
 */

/** @typedef {{ messages: Message[], next: string | null, total: number }} MessagePage */
/** @typedef {{ content: string, encoding: "utf-8" | "base64" }} StoredFile */
/** @typedef {{ content: string, status: "pending" | "in_progress" | "completed" }} Todo */
/** @typedef {{ messages?: Message[], files?: Record<string, StoredFile | null>, todos?: Todo[] } & JsonObject} Values */
/** @typedef {{ values: Values, next: string[], metadata?: { source?: string }, checkpoint?: { checkpoint_id: string } }} State */
/** @typedef {{ message_id: string | null, index: number | null, checkpoint_ids: string[] }} Versions */
/** @typedef {{ run_id: string, steers: boolean, message: Message }} Queued */
/** @typedef {{ path: string, size: number | null, modified_at: string | null, is_dir: boolean }} FileEntry */
/** @typedef {{ error: string, message: string }} Failure */

/**
 * @typedef {object} Thread
 * @property {string} thread_id
 * @property {string} updated_at
 * @property {"idle" | "busy" | "interrupted" | "error"} status
 * @property {{ title?: unknown, graph_id?: string, assistant_id?: string }} metadata
 * @property {Failure | null} error
 * @property {{ opening: Message["content"] | null }} [extracted]
 */

/**
 * @typedef {object} Run
 * @property {string} run_id
 * @property {string} thread_id
 * @property {string} assistant_id
 * @property {{ config: JsonObject }} kwargs
 * @property {string} created_at
 * @property {string} updated_at
 * @property {"pending" | "running" | "success" | "error" | "interrupted" | "timeout"} status
 * @property {Failure | null} error
 */

/**
 * @typedef {object} Change
 * @property {string} checkpoint_id
 * @property {string | null} parent_checkpoint_id
 * @property {string} created_at
 * @property {number} step
 * @property {Values} values
 * @property {string[]} removed_messages
 */

/** @typedef {{ input_tokens: number, output_tokens: number, total_tokens: number, cache_read_tokens: number }} Tokens */

/**
 * @typedef {object} Work
 * @property {string} call_id
 * @property {"model" | "cached_reply" | "tool" | "subagent" | "program"} kind
 * @property {string} name
 * @property {"running" | "success" | "error" | "retried" | "in_doubt" | "stopped" | "waiting"} status
 * @property {"summary" | "grade" | null} purpose
 * @property {string} namespace A subagent's is that of its own calls.
 * @property {string} started_at
 * @property {number | null} seconds
 * @property {number | null} cost
 * @property {string | null} error
 */

/** @typedef {Work & Tokens} Span */
/** @typedef {{ cost: number, cost_is_whole: boolean, unpriced_calls: number }} Cost */
/** @typedef {Tokens & Cost & { model_calls: number, tool_calls: number, seconds: number }} Totals */
/** @typedef {{ total: Totals, timeline: Span[], pruned: boolean }} Usage */

/** @typedef {{ agent: string, owner: string, tenant?: string, paused: boolean }} RunOrigin */
/** @typedef {Run & RunOrigin & { started_at: string | null, duration: number | null, usage: Totals | null }} RunSummary */
/** @typedef {Totals & Partial<Record<"day" | "agent" | "model" | "tenant" | "owner", string | null>>} UsageSum */

/**
 * @typedef {object} CallRecord
 * @property {{ name: string, error: string | null }[]} attempts
 * @property {{ system: string | null, tools: unknown[] | null, messages: Message[], settings: JsonObject } | null} request
 * @property {Message | null} reply
 * @property {JsonObject | null} args
 * @property {Message | null} result
 * @property {boolean} details_hidden
 */

/**
 * @typedef {object} QuotaStanding
 * @property {string} per
 * @property {string | null} user
 * @property {string | null} tenant
 * @property {string | null} period
 * @property {string | null} resets_at
 * @property {Record<string, number>} caps
 * @property {Record<string, number>} used
 * @property {boolean} used_up
 */

/** @typedef {"approve" | "edit" | "reject" | "respond"} DecisionType */

/**
 * @typedef {object} Decision
 * @property {DecisionType} type
 * @property {{ name: string, args: JsonObject }} [edited_action]
 * @property {string} [message]
 * @property {boolean} [for_thread]
 */

/** @typedef {{ name: string, args: JsonObject, description: string, diff?: string | null }} ActionRequest */
/** @typedef {{ allowed_decisions: DecisionType[], allow_for_thread?: boolean }} ReviewConfig */

/**
 * @typedef {object} Approval
 * @property {string} approval_id
 * @property {"pending" | "decided" | "expired" | "abandoned"} status
 * @property {string} kind
 * @property {boolean} kept Whether the conversation has gone on without it.
 * @property {string | null} renews The approval that it asks again.
 * @property {string} thread_id
 * @property {string} run_id
 * @property {string} agent
 * @property {string | null} subagent
 * @property {string} requested_by
 * @property {string} [tenant]
 * @property {ActionRequest[]} action_requests
 * @property {ReviewConfig[]} review_configs
 * @property {(string | null)[]} tool_call_ids
 * @property {string[]} approvers
 * @property {boolean} self_approval
 * @property {string} created_at
 * @property {string | null} expires_at
 * @property {Decision[] | null} decisions_at_expiry
 * @property {Decision[] | null} decisions
 * @property {string | null} decided_by
 * @property {string | null} decided_at
 * @property {string | null} resumed_run_id
 */

/** @typedef {{ file_changed: boolean | null, status: Work["status"] | null, error: string | null }} ActionDetails */

/**
 * @typedef {object} ApprovalDetails
 * @property {boolean} may_decide
 * @property {string | null} refusal
 * @property {JsonObject} context
 * @property {ActionDetails[]} actions
 */

/**
 * Which of the optional fields it has depends on its kind.
 *
 * @typedef {object} AuditEntry
 * @property {string} audit_id
 * @property {string} at
 * @property {"decision" | "acting_for" | "sign_in" | "sign_out" | "erasure"} kind
 * @property {string} user
 * @property {string | null} tenant
 * @property {string | null} by
 * @property {string | null} [through]
 * @property {string} [approval_id]
 * @property {string} [agent]
 * @property {{ name: string, args: JsonObject, edited_action: { args?: JsonObject } | null, decision: DecisionType,
 *   for_thread: boolean }[]} [actions]
 * @property {string | null} [note]
 * @property {string} [connection]
 * @property {string} [method]
 * @property {string} [path]
 */

/**
 * One that is not an approval.
 *
 * @typedef {object} Wait
 * @property {string} wait_id
 * @property {string} run_id
 * @property {string} thread_id
 * @property {string} kind
 * @property {boolean} kept Whether the conversation has gone on without it.
 * @property {string | null} subagent
 * @property {{ type: "question", question: string, options: string[] } | { type: "tool", tool_call: { name: string } }
 *   | { type: "callback", tool: string, expires_at: string } | { type: "timer", until: string }
 *   | { type: "authorization", connection: string, url: string }} value
 */

/** @typedef {{ type?: string, read_only?: boolean, durable?: boolean }} Backend */
/** @typedef {{ tools: Agent["tools"], hidden_tools: Agent["tools"], needs_sign_in: string[] }} McpTools */
/** @typedef {{ nodes: string[], edges: { source: string, target: string, conditional: boolean }[] }} Graph */

/**
 * @typedef {object} Agent
 * @property {string} name
 * @property {string | null} description
 * @property {string | null} unavailable Why it cannot run.
 * @property {string} fingerprint
 * @property {{ name: string, context_window: number | null, settings: { steps?: { when?: string }[] } }} model
 * @property {{ name: string, hooks: string[], options: JsonObject }[]} stack
 * @property {{ name: string, description: string, parameters: JsonObject }[]} tools
 * @property {Agent["tools"]} [hidden_tools] Those that the model must search for.
 * @property {Record<string, string>} [tool_conditions]
 * @property {boolean} [client_tools]
 * @property {{ name: string }[]} [models] Those that a run may pick, its own first.
 * @property {JsonObject | null} budget
 * @property {string[]} skills
 * @property {string[]} memory
 * @property {JsonObject} mcp_servers
 * @property {{ name: string, description: string }[]} async_subagents
 * @property {Backend & { routes?: Record<string, Backend> }} backend
 * @property {{ operations: string[], paths: string[], mode?: "allow" | "deny" | "interrupt" }[]} permissions
 * @property {Record<string, JsonObject | null>} interrupt_on
 * @property {JsonObject | null} context_schema
 * @property {number} recursion_limit
 * @property {string} prompt
 * @property {string} [program] A workflow's source.
 * @property {boolean} details_hidden Its prompt and its rules are for admins, and are empty here.
 * @property {Agent[]} subagents
 * @property {Graph} graph
 */

/**
 * The parts of an event of the thread-centric protocol. Which of them it has depends on its channel.
 *
 * @typedef {object} EventData
 * @property {string} [event]
 * @property {string} [id]
 * @property {{ tool_call_id: string }} [cause]
 * @property {{ type: string, id: string, name: string }} [content]
 * @property {{ text?: string, reasoning?: string, fields?: ToolCall }} [delta]
 * @property {string} [node]
 * @property {Values} [values]
 * @property {any} [payload] Whatever a tool or a hook has sent.
 * @property {string} [error]
 * @property {number} [retry_in]
 */

/** @typedef {{ method: string, params: { timestamp: number, namespace: string[], data: EventData } }} ThreadEvent */

export {};
