-- The texts that recorded requests refer to, by their digests. Those of the config have the owner of what all users share.
CREATE TABLE prompts (
    prompt_id uuid NOT NULL,
    -- Every run that refers to it was under way at some time between these.
    used_from bigint NOT NULL,
    used_until bigint NOT NULL,
    -- When to look whether any such run is left. Null for those that are kept for good.
    review_at bigint,
    owner text NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (owner, prompt_id)
);
CREATE INDEX prompts_to_review ON prompts (review_at) WHERE review_at IS NOT NULL;

-- The model calls that are missing from `cost`: those without a price, and those whose tokens were not all reported.
ALTER TABLE runs ADD unpriced_calls bigint;
ALTER TABLE runs ADD unmeasured_calls bigint;
ALTER TABLE usage ADD unpriced_calls bigint NOT NULL DEFAULT 0;
ALTER TABLE usage ADD unmeasured_calls bigint NOT NULL DEFAULT 0;
UPDATE runs SET unpriced_calls = model_calls WHERE cost IS NULL AND input_tokens IS NOT NULL;
UPDATE usage SET unpriced_calls = model_calls WHERE cost = 0 AND input_tokens > 0;

-- 1 once an attempt at the run has ended in a crash, which may have lost a model call.
ALTER TABLE runs ADD was_cut_off bigint;

-- `score` is in millionths, and repeats what `feedback` has so that it can be searched.
ALTER TABLE runs ADD score bigint;
ALTER TABLE runs ADD feedback text;

-- A run now has its agent from the start. JSON functions would refuse a spec that holds \u0000.
UPDATE runs SET agent = substring(spec FROM '"agent":"([^"]*)"') WHERE agent IS NULL;

-- For the list of runs. `created_at > 0` is always true. Only that list says it, so no other statement is planned with these.
CREATE INDEX runs_by_age ON runs (created_at) WHERE created_at > 0;
CREATE INDEX runs_by_owner ON runs (owner, created_at) WHERE created_at > 0;
CREATE INDEX runs_by_agent ON runs (agent, created_at) WHERE created_at > 0;
CREATE INDEX runs_by_tenant ON runs (substr(owner, 1, strpos(owner, chr(31))), created_at)
    WHERE created_at > 0 AND strpos(owner, chr(31)) > 0;
CREATE INDEX runs_unsuccessful ON runs (status, created_at) WHERE status IN ('error', 'timeout', 'interrupted');
CREATE INDEX runs_unsuccessful_by_owner ON runs (owner, status, created_at) WHERE status IN ('error', 'timeout', 'interrupted');
CREATE INDEX runs_scored ON runs (created_at) WHERE score IS NOT NULL;
