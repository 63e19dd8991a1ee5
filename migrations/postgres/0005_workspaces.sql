-- The chunks of durable workspaces. Each has its packed bytes, or else the name of the object that has them.
CREATE TABLE chunks (
    owner text NOT NULL,
    digest text COLLATE "C" NOT NULL,
    data bytea,
    object text,
    PRIMARY KEY (owner, digest)
);
-- They are compressed already.
ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL;

-- A chunk stays for as long as a thread has a pin on it.
CREATE TABLE pins (
    thread bigint NOT NULL,
    digest text COLLATE "C" NOT NULL,
    owner text NOT NULL,
    -- Null once a commit has kept it.
    expires_at bigint,
    PRIMARY KEY (thread, digest)
);
CREATE INDEX pins_by_chunk ON pins (digest, owner);
CREATE INDEX pins_expiring ON pins (expires_at) WHERE expires_at IS NOT NULL;

-- Threads that have lost commits, and may keep pins that nothing needs.
CREATE TABLE pin_reviews (
    thread bigint PRIMARY KEY,
    due_at bigint NOT NULL
);

-- Objects that no chunk names, or none yet.
CREATE TABLE spare_objects (
    object text PRIMARY KEY,
    due_at bigint NOT NULL
);
CREATE INDEX spare_objects_due ON spare_objects (due_at);
