-- The same changes as on Postgres, where they are explained.

ALTER TABLE approvals ADD kind TEXT NOT NULL DEFAULT 'approval';
ALTER TABLE approvals ADD kept INTEGER NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD unjournaled INTEGER NOT NULL DEFAULT 0;

CREATE INDEX approvals_by_kind ON approvals (kind, status, created_at, approval_id);
CREATE INDEX approvals_by_owner_and_kind ON approvals (owner, kind, status, created_at, approval_id);
CREATE INDEX approvals_unjournaled ON approvals (thread) WHERE unjournaled = 1;
CREATE INDEX approvals_expiring_by_owner ON approvals (owner, expires_at) WHERE status = 'pending' AND expires_at IS NOT NULL;
