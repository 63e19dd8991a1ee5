-- The same changes as on Postgres, where they are explained. SQLite drops a constraint only with its table.

CREATE TABLE new_threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    thread_id BLOB NOT NULL,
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
    terms TEXT NOT NULL,
    queued_at INTEGER
) STRICT;
-- The counter goes along, so that no deleted thread's key is issued again.
INSERT INTO sqlite_sequence SELECT 'new_threads', seq FROM sqlite_sequence WHERE name = 'threads';
INSERT INTO new_threads SELECT * FROM threads;
DROP TABLE threads;
ALTER TABLE new_threads RENAME TO threads;
CREATE UNIQUE INDEX threads_by_id ON threads (thread_id, substr(owner, 1, instr(owner, char(31))));
CREATE INDEX threads_by_age ON threads (updated_at);
CREATE INDEX threads_by_creation ON threads (created_at);
CREATE INDEX threads_by_owner ON threads (owner, updated_at);
CREATE INDEX threads_expiring ON threads (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX threads_by_due_time ON threads (queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX threads_queued ON threads (substr(owner, 1, instr(owner, char(31))), owner, queued_at) WHERE queued_at IS NOT NULL;

CREATE TABLE new_assistant_versions (
    assistant_id BLOB NOT NULL,
    version INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    settings TEXT NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (assistant_id, owner, version)
) STRICT;
INSERT INTO new_assistant_versions SELECT assistant_versions.*, owner FROM assistant_versions JOIN assistants USING (assistant_id);
DROP TABLE assistant_versions;
ALTER TABLE new_assistant_versions RENAME TO assistant_versions;

CREATE TABLE new_assistants (
    assistant_id BLOB NOT NULL,
    version INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (assistant_id, owner)
) STRICT;
INSERT INTO new_assistants SELECT * FROM assistants;
DROP TABLE assistants;
ALTER TABLE new_assistants RENAME TO assistants;
CREATE UNIQUE INDEX assistants_by_id ON assistants (assistant_id, substr(owner, 1, instr(owner, char(31))));

CREATE INDEX threads_by_tenant ON threads (substr(owner, 1, instr(owner, char(31))), updated_at) WHERE instr(owner, char(31)) > 0;
CREATE INDEX approvals_by_tenant ON approvals (substr(owner, 1, instr(owner, char(31))), kind, status, created_at, approval_id)
    WHERE instr(owner, char(31)) > 0;
