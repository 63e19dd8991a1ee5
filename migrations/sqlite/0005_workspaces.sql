-- The same tables as on Postgres, where they are explained.

CREATE TABLE chunks (
    owner TEXT NOT NULL,
    digest TEXT NOT NULL,
    object TEXT,
    data BLOB,
    PRIMARY KEY (owner, digest)
) STRICT;

CREATE TABLE pins (
    thread INTEGER NOT NULL,
    digest TEXT NOT NULL,
    owner TEXT NOT NULL,
    expires_at INTEGER,
    PRIMARY KEY (thread, digest)
) STRICT;
CREATE INDEX pins_by_chunk ON pins (digest, owner);
CREATE INDEX pins_expiring ON pins (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE pin_reviews (
    thread INTEGER PRIMARY KEY,
    due_at INTEGER NOT NULL
) STRICT;

CREATE TABLE spare_objects (
    object TEXT PRIMARY KEY,
    due_at INTEGER NOT NULL
) STRICT;
CREATE INDEX spare_objects_due ON spare_objects (due_at);
