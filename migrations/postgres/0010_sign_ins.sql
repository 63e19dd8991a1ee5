-- Each person's tokens for each connection, sealed. From this version on, journals may hold waits for a sign-in.
CREATE TABLE sign_ins (
    owner text NOT NULL,
    connection text NOT NULL,
    signed_in_at bigint NOT NULL,
    -- Who may refresh the tokens, and until when. A refresh token is often good only once.
    refresher bigint,
    refreshing_until bigint,
    tokens text NOT NULL,
    PRIMARY KEY (owner, connection)
);
