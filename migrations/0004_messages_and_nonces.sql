-- Messages may start several cases with one key. This counts them from 0.
ALTER TABLE cases ADD COLUMN key_use BIGINT NOT NULL DEFAULT 0;
DROP INDEX cases_by_key;
CREATE UNIQUE INDEX cases_by_key ON cases (key, process, key_use) WHERE key IS NOT NULL;

ALTER TABLE waits ADD COLUMN correlation TEXT;
CREATE INDEX waits_by_correlation ON waits (correlation) WHERE correlation IS NOT NULL;
CREATE INDEX waits_leased ON waits (leased_until) WHERE leased_until > 0;

-- Part of the idempotency key. Work that is in hand has none, and so keeps its key.
ALTER TABLE waits ADD COLUMN nonce BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN nonce BIGINT NOT NULL DEFAULT 0;

-- The columns are explained in runtime/message_store.py.
CREATE TABLE messages (
    id BIGSERIAL PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    problem TEXT,
    key TEXT,
    case_id BIGINT,
    process TEXT,
    from_case BIGINT,
    token BIGINT,
    correlations TEXT,
    sent_by TEXT,
    sent_at BIGINT,
    expires_at BIGINT NOT NULL,
    outlasts BIGINT NOT NULL,
    due BIGINT,
    digest TEXT,
    may_be_copy BIGINT NOT NULL DEFAULT 0,
    repeat_key TEXT,
    variables TEXT NOT NULL
);
CREATE INDEX messages_by_key ON messages (key) WHERE key IS NOT NULL;
CREATE INDEX messages_by_case ON messages (case_id) WHERE case_id IS NOT NULL;
CREATE INDEX messages_by_sender ON messages (from_case) WHERE from_case IS NOT NULL;
CREATE INDEX messages_due ON messages (due) WHERE due IS NOT NULL;
CREATE INDEX messages_undelivered ON messages (id) WHERE status IN ('kept', 'held', 'expired');
CREATE UNIQUE INDEX messages_by_repeat ON messages (repeat_key) WHERE repeat_key IS NOT NULL;

INSERT INTO messages (kind, name, status, key, case_id, process, from_case, sent_by, expires_at,
                      outlasts, due, variables)
SELECT kind, name, 'kept', key, case_id, process, from_case, sent_by, expires_at, 1, 0, variables
FROM kept_messages ORDER BY id;
DROP TABLE kept_messages;

-- Of undelivered messages, for a wait that opens to find them by.
CREATE TABLE message_correlations (
    correlation TEXT NOT NULL,
    message BIGINT NOT NULL,
    PRIMARY KEY (correlation, message)
) WITHOUT ROWID;
CREATE INDEX message_correlations_by_message ON message_correlations (message);

-- The messages that a running case of each version can wait for.
CREATE TABLE message_catchers (
    name TEXT NOT NULL,
    process TEXT NOT NULL,
    version TEXT NOT NULL,
    correlated BIGINT NOT NULL,
    PRIMARY KEY (name, process, version)
);

-- The application's hooks that any node has registered.
CREATE TABLE hooks (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- One row: about the latest time at which a node looked for due work.
CREATE TABLE clock_mark (
    id BIGINT PRIMARY KEY,
    at BIGINT NOT NULL
);

CREATE INDEX incidents_by_source ON incidents (source) WHERE resolved_at IS NULL;

-- Work that no node takes is now reported for every kind of job.
DELETE FROM jobs WHERE kind = 'check_adaptation_handler';
UPDATE incidents SET source = 'overdue' WHERE source = 'adaptation' AND subject LIKE 'handler %';
