-- The same changes as on Postgres, where they are explained. Keys stay a counter: a file is restored only
-- while its one node is stopped.

ALTER TABLE runs ADD stamp INTEGER NOT NULL DEFAULT 0;
ALTER TABLE commits ADD stamp INTEGER NOT NULL DEFAULT 0;

ALTER TABLE threads ADD queued_at INTEGER;
UPDATE threads SET queued_at = updated_at WHERE active_runs > 0;
CREATE INDEX threads_queued ON threads (owner, queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX threads_by_due_time ON threads (queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX runs_by_node ON runs (node) WHERE status = 'running';

ALTER TABLE runs ADD crashes INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET stalls = 0 WHERE ending IS NULL AND stalls < 0;

ALTER TABLE nodes ADD lease INTEGER NOT NULL DEFAULT 6000000;

CREATE INDEX crons_by_owner ON crons (owner, due_at);

ALTER TABLE deliveries ADD receiver TEXT NOT NULL DEFAULT '- - - ';
CREATE INDEX deliveries_by_receiver ON deliveries (receiver, due_at);
