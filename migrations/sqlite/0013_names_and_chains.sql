-- A digest of what a client calls the thread, in a protocol whose ids are any text.
ALTER TABLE threads ADD name BLOB;
CREATE UNIQUE INDEX threads_by_name ON threads (owner, name) WHERE name IS NOT NULL;

-- Shared by a run and those that resume it, if its client follows them as one piece of work.
ALTER TABLE runs ADD chain BLOB;
CREATE INDEX runs_by_chain ON runs (chain, seq) WHERE chain IS NOT NULL;
