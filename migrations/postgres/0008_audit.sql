-- The audit record. Rows are only added, and dropped by age. An id starts with its time, and so gives their order.
CREATE TABLE audit (
    audit_id uuid PRIMARY KEY,
    at bigint NOT NULL,
    -- Whom it is about, and who did it. The clock is nobody.
    owner text NOT NULL,
    actor text,
    kind text NOT NULL,
    event bytea NOT NULL
);
CREATE INDEX audit_by_owner ON audit (owner, audit_id);
CREATE INDEX audit_by_tenant ON audit (substr(owner, 1, strpos(owner, chr(31))), audit_id) WHERE strpos(owner, chr(31)) > 0;

-- People whose data is being erased. A row goes once nothing of theirs is left.
CREATE TABLE erasures (
    owner text PRIMARY KEY
);
