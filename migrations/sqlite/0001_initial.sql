-- The same tables as on Postgres, where they are explained. `terms` is a JSON array here.

CREATE TABLE threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id BLOB NOT NULL UNIQUE,
    epoch INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    active_runs INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    state_updated_at INTEGER NOT NULL,
    watched_until INTEGER NOT NULL DEFAULT 0,
    lifetime INTEGER,
    expires_at INTEGER,
    on_expiry TEXT,
    owner TEXT NOT NULL,
    resting TEXT NOT NULL DEFAULT 'idle',
    failure TEXT,
    title TEXT,
    metadata TEXT NOT NULL,
    terms TEXT NOT NULL
) STRICT;
CREATE INDEX threads_by_age ON threads (updated_at);
CREATE INDEX threads_by_creation ON threads (created_at);
CREATE INDEX threads_by_owner ON threads (owner, updated_at);
CREATE INDEX threads_expiring ON threads (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE commits (
    thread INTEGER NOT NULL,
    id INTEGER NOT NULL,
    parent INTEGER,
    entries BLOB NOT NULL,
    PRIMARY KEY (thread, id)
) STRICT;

CREATE TABLE runs (
    run_id BLOB NOT NULL UNIQUE,
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    thread INTEGER NOT NULL,
    thread_id BLOB NOT NULL,
    node BLOB,
    epoch INTEGER NOT NULL,
    first_epoch INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    stalls INTEGER NOT NULL DEFAULT 0,
    demand INTEGER NOT NULL,
    not_before INTEGER NOT NULL,
    head INTEGER,
    started_at INTEGER,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    owner TEXT NOT NULL,
    status TEXT NOT NULL,
    cancel TEXT,
    ending TEXT,
    fingerprint TEXT,
    idempotency_key TEXT,
    request_digest TEXT,
    steering BLOB,
    steered INTEGER,
    agent TEXT,
    model_calls INTEGER,
    cached_replies INTEGER,
    tool_calls INTEGER,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cache_read_tokens INTEGER,
    cache_write_tokens INTEGER,
    reasoning_tokens INTEGER,
    cost INTEGER,
    micros INTEGER,
    spec TEXT NOT NULL,
    task BLOB
) STRICT;
CREATE INDEX runs_by_thread ON runs (thread, seq);
CREATE INDEX runs_active ON runs (thread, seq) WHERE ending IS NULL;
CREATE INDEX runs_queued ON runs (owner) WHERE status = 'pending';
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (idempotency_key) WHERE idempotency_key IS NOT NULL;

CREATE TABLE nodes (
    node BLOB PRIMARY KEY,
    seen_at INTEGER NOT NULL
) STRICT;

CREATE TABLE events (
    run_id BLOB NOT NULL,
    id INTEGER NOT NULL,
    follows INTEGER,
    batch BLOB NOT NULL,
    PRIMARY KEY (run_id, id)
) STRICT;

CREATE TABLE approvals (
    approval_id TEXT PRIMARY KEY,
    thread INTEGER NOT NULL,
    thread_id BLOB NOT NULL,
    run_id BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    expires_at INTEGER,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    status TEXT NOT NULL,
    verdict TEXT,
    spec TEXT NOT NULL,
    terms TEXT NOT NULL,
    pause BLOB NOT NULL
) STRICT;
CREATE INDEX approvals_by_status ON approvals (status, created_at, approval_id);
CREATE INDEX approvals_by_owner ON approvals (owner, status, created_at, approval_id);
CREATE INDEX approvals_by_thread ON approvals (thread, status);
CREATE INDEX approvals_by_change ON approvals (changed_at);
CREATE INDEX approvals_expiring ON approvals (expires_at) WHERE status = 'pending' AND expires_at IS NOT NULL;

CREATE TABLE items (
    owner TEXT NOT NULL,
    namespace TEXT NOT NULL,
    key TEXT NOT NULL,
    revision INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    expires_at INTEGER,
    value BLOB NOT NULL,
    PRIMARY KEY (owner, namespace, key)
) STRICT;
CREATE INDEX items_expiring ON items (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE cached_replies (
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (owner, key)
) STRICT;
CREATE INDEX cached_replies_expiring ON cached_replies (expires_at);

CREATE TABLE assistants (
    assistant_id BLOB PRIMARY KEY,
    version INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    owner TEXT NOT NULL
) STRICT;

CREATE TABLE assistant_versions (
    assistant_id BLOB NOT NULL,
    version INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    settings TEXT NOT NULL,
    PRIMARY KEY (assistant_id, version)
) STRICT;

CREATE TABLE crons (
    cron_id BLOB PRIMARY KEY,
    thread_id BLOB,
    due_at INTEGER,
    owner TEXT NOT NULL,
    cron TEXT NOT NULL
) STRICT;
CREATE INDEX crons_due ON crons (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX crons_by_thread ON crons (thread_id) WHERE thread_id IS NOT NULL;

CREATE TABLE notices (
    run_id BLOB PRIMARY KEY,
    task_id BLOB NOT NULL,
    parent_id BLOB NOT NULL,
    owner TEXT NOT NULL
) STRICT;

CREATE TABLE deliveries (
    delivery_id BLOB PRIMARY KEY,
    thread INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    url TEXT NOT NULL,
    subject TEXT NOT NULL
) STRICT;
CREATE INDEX deliveries_due ON deliveries (due_at);

CREATE TABLE usage (
    day INTEGER NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    runs INTEGER NOT NULL,
    model_calls INTEGER NOT NULL,
    cached_replies INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    micros INTEGER NOT NULL,
    PRIMARY KEY (day, owner, agent)
) STRICT;
