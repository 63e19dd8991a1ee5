-- A promoted replica counts again from where it stood, so a counter alone would give one thread's key to
-- another. The time makes a key unlike any that was lost, and the counter tells apart those of one microsecond.
ALTER TABLE threads ALTER key DROP IDENTITY;
CREATE SEQUENCE threads_key_seq OWNED BY threads.key;
ALTER TABLE threads ALTER key SET DEFAULT
    (extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1024 + nextval('threads_key_seq') % 1024;

-- Epochs and entry ids can be issued twice as well. A stamp is a random number that a writer draws with its epoch.
ALTER TABLE runs ADD stamp bigint NOT NULL DEFAULT 0;
ALTER TABLE commits ADD stamp bigint NOT NULL DEFAULT 0;

-- The queue: from this time on, the thread's first run may need a node. Runs behind it cost the queue nothing.
ALTER TABLE threads ADD queued_at bigint;
UPDATE threads SET queued_at = updated_at WHERE active_runs > 0;
CREATE INDEX threads_queued ON threads (owner, queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX threads_by_due_time ON threads (queued_at) WHERE queued_at IS NOT NULL;
CREATE INDEX runs_by_node ON runs (node) WHERE status = 'running';

-- Attempts in a row, after the first, that were begun and not handed back. `stalls` counts those of them that finished nothing.
ALTER TABLE runs ADD crashes bigint NOT NULL DEFAULT 0;
UPDATE runs SET stalls = 0 WHERE ending IS NULL AND stalls < 0;

-- Each node says how long it may be silent.
ALTER TABLE nodes ADD lease bigint NOT NULL DEFAULT 6000000;

CREATE INDEX crons_by_owner ON crons (owner, due_at);

-- The origin, the owner and the path, each followed by a space, by which webhooks in flight are limited.
ALTER TABLE deliveries ADD receiver text COLLATE "C" NOT NULL DEFAULT '- - - ';
CREATE INDEX deliveries_by_receiver ON deliveries (receiver, due_at);
