-- The name under which the config declares a cron. It is null for one that a client has made.
-- From this version on, journals may also hold what `run_prompt` came to, and runs and crons their claims.
ALTER TABLE crons ADD declared_as text;
CREATE INDEX crons_declared ON crons (declared_as) WHERE declared_as IS NOT NULL;
