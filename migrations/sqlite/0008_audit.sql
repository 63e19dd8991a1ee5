-- The same tables as on Postgres, where they are explained.

CREATE TABLE audit (
    audit_id BLOB PRIMARY KEY,
    at INTEGER NOT NULL,
    owner TEXT NOT NULL,
    actor TEXT,
    kind TEXT NOT NULL,
    event BLOB NOT NULL
) STRICT;
CREATE INDEX audit_by_owner ON audit (owner, audit_id);
CREATE INDEX audit_by_tenant ON audit (substr(owner, 1, instr(owner, char(31))), audit_id) WHERE instr(owner, char(31)) > 0;

CREATE TABLE erasures (
    owner TEXT PRIMARY KEY
) STRICT;
