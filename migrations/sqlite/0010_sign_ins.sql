-- The same table as on Postgres, where it is explained.

CREATE TABLE sign_ins (
    owner TEXT NOT NULL,
    connection TEXT NOT NULL,
    signed_in_at INTEGER NOT NULL,
    refresher INTEGER,
    refreshing_until INTEGER,
    tokens TEXT NOT NULL,
    PRIMARY KEY (owner, connection)
) STRICT;
