-- When the file that an item holds was last changed, so that listing a folder reads no value. It is null in
-- older rows until they are first listed.
ALTER TABLE items ADD modified_at bigint;
