-- The start of the thread's first message, in lower case. It is null only in older rows, until a job has filled it in.
ALTER TABLE threads ADD first_words TEXT;
CREATE INDEX threads_without_first_words ON threads (key) WHERE first_words IS NULL;
