-- `usage` now has every run that has ended, and not only those that were deleted. A row with a `model` has what was spent
-- on that model. The row without one has the rest, and all that was spent before this version.
CREATE TABLE usage_sums (
    day bigint NOT NULL,
    owner text NOT NULL,
    agent text NOT NULL,
    model text NOT NULL,
    -- A sum is spread over a few rows, so that runs which end together seldom wait for the same one.
    part bigint NOT NULL,
    runs bigint NOT NULL,
    model_calls bigint NOT NULL,
    cached_replies bigint NOT NULL,
    tool_calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    cost bigint NOT NULL,
    micros bigint NOT NULL,
    PRIMARY KEY (day, owner, agent, model, part)
);
INSERT INTO usage_sums SELECT day, owner, agent, '', 0, sum(runs),
    coalesce(sum(model_calls), 0), coalesce(sum(cached_replies), 0), coalesce(sum(tool_calls), 0),
    coalesce(sum(input_tokens), 0), coalesce(sum(output_tokens), 0), coalesce(sum(cache_read_tokens), 0),
    coalesce(sum(cache_write_tokens), 0), coalesce(sum(reasoning_tokens), 0), coalesce(sum(cost), 0),
    coalesce(sum(micros), 0)
FROM (
    SELECT updated_at / 86400000000 * 86400000000 AS day, owner, agent, 1 AS runs,
        model_calls, cached_replies, tool_calls, input_tokens, output_tokens,
        cache_read_tokens, cache_write_tokens, reasoning_tokens, cost, micros
    FROM runs WHERE agent IS NOT NULL
    UNION ALL SELECT * FROM usage
) AS spent GROUP BY day, owner, agent;
DROP TABLE usage;
ALTER TABLE usage_sums RENAME TO usage;
CREATE INDEX usage_by_owner ON usage (owner, day);

-- What has been spent on models under quotas in one period, or under a budget that background tasks share.
-- A tenant's counter has the owner of what that tenant shares.
CREATE TABLE counters (
    owner text NOT NULL,
    name text NOT NULL,
    expires_at bigint NOT NULL,
    model_calls bigint NOT NULL,
    tokens bigint NOT NULL,
    cost bigint NOT NULL,
    PRIMARY KEY (owner, name)
);
CREATE INDEX counters_expiring ON counters (expires_at);
