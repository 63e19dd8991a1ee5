-- `approvals` has a row for each wait, of any kind. `pause` is the wait, and `verdict` its resolution.
ALTER TABLE approvals ADD kind text NOT NULL DEFAULT 'approval';
-- 1 once new input has passed its call by, so that it no longer holds its thread up.
ALTER TABLE approvals ADD kept bigint NOT NULL DEFAULT 0;
-- 1 from when it is resolved until that is in the journal. Meanwhile the thread is owed a run.
ALTER TABLE approvals ADD unjournaled bigint NOT NULL DEFAULT 0;

-- So that an inbox is not found by reading past every timer.
CREATE INDEX approvals_by_kind ON approvals (kind, status, created_at, approval_id);
CREATE INDEX approvals_by_owner_and_kind ON approvals (owner, kind, status, created_at, approval_id);
CREATE INDEX approvals_unjournaled ON approvals (thread) WHERE unjournaled = 1;
-- For taking owners in turn when many deadlines come at once.
CREATE INDEX approvals_expiring_by_owner ON approvals (owner, expires_at) WHERE status = 'pending' AND expires_at IS NOT NULL;
