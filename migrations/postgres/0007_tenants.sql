-- An owner who has a tenant is stored as the tenant, U+001F and the identity. So the tenant of any row is
-- `substr(owner, 1, strpos(owner, chr(31)))`, which is empty for all that was stored before.

-- Clients choose the ids of threads and assistants, and each tenant has its own.
ALTER TABLE threads DROP CONSTRAINT threads_thread_id_key;
CREATE UNIQUE INDEX threads_by_id ON threads (thread_id, substr(owner, 1, strpos(owner, chr(31))));

ALTER TABLE assistant_versions ADD owner text;
UPDATE assistant_versions AS versions SET owner = (SELECT owner FROM assistants WHERE assistant_id = versions.assistant_id);
ALTER TABLE assistant_versions DROP CONSTRAINT assistant_versions_pkey, ADD PRIMARY KEY (assistant_id, owner, version);
ALTER TABLE assistants DROP CONSTRAINT assistants_pkey, ADD PRIMARY KEY (assistant_id, owner);
CREATE UNIQUE INDEX assistants_by_id ON assistants (assistant_id, substr(owner, 1, strpos(owner, chr(31))));

-- Runs take turns by tenant, and then by owner.
DROP INDEX threads_queued;
CREATE INDEX threads_queued ON threads (substr(owner, 1, strpos(owner, chr(31))), owner, queued_at)
    WHERE queued_at IS NOT NULL;

-- For a tenant's admins and approvers. Rows without a tenant are left out, so a server without tenants pays nothing.
CREATE INDEX threads_by_tenant ON threads (substr(owner, 1, strpos(owner, chr(31))), updated_at)
    WHERE strpos(owner, chr(31)) > 0;
CREATE INDEX approvals_by_tenant ON approvals (substr(owner, 1, strpos(owner, chr(31))), kind, status, created_at, approval_id)
    WHERE strpos(owner, chr(31)) > 0;
