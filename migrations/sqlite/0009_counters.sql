-- The same tables as on Postgres, where they are explained.

CREATE TABLE usage_sums (
    day INTEGER NOT NULL,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    part INTEGER NOT NULL,
    runs INTEGER NOT NULL,
    model_calls INTEGER NOT NULL,
    cached_replies INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    micros INTEGER NOT NULL,
    PRIMARY KEY (day, owner, agent, model, part)
) STRICT;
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

CREATE TABLE counters (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    model_calls INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (owner, name)
) STRICT;
CREATE INDEX counters_expiring ON counters (expires_at);
