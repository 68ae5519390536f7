-- Times are microseconds since 1970. Erasing a case deletes from every table with a case_id.

CREATE TABLE processes (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    active TEXT,
    -- Changes with the active version and the settings, so that nodes know when to reread them.
    stamp BIGINT NOT NULL
);

CREATE TABLE versions (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    label TEXT NOT NULL,
    digest TEXT NOT NULL,
    files BYTEA NOT NULL,
    deployed_at BIGINT NOT NULL,
    deployed_by TEXT,
    UNIQUE (process, label)
);

CREATE TABLE settings (
    process TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (process, name)
);

CREATE TABLE triggers (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    process TEXT NOT NULL,
    PRIMARY KEY (kind, name, process)
);

CREATE TABLE cases (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    version TEXT,
    key TEXT,
    origin TEXT NOT NULL,
    status TEXT NOT NULL,
    priority BIGINT NOT NULL DEFAULT 0,
    activity_count BIGINT NOT NULL DEFAULT 0,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    variables TEXT NOT NULL,
    state BYTEA
);
CREATE UNIQUE INDEX cases_by_key ON cases (key, process) WHERE key IS NOT NULL;
CREATE INDEX cases_by_process ON cases (process, id);
CREATE INDEX cases_by_status ON cases (process, status, version);

CREATE TABLE waits (
    case_id BIGINT NOT NULL,
    token BIGINT NOT NULL,
    kind TEXT NOT NULL,
    element TEXT NOT NULL,
    subject TEXT,
    -- When a timer fires, or when a service task may next be fetched.
    due BIGINT,
    assignee TEXT,
    opened_at BIGINT NOT NULL,
    failures BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (case_id, token)
) WITHOUT ROWID;
CREATE INDEX waits_due ON waits (kind, subject, due) WHERE due IS NOT NULL;
CREATE INDEX waits_for_signals ON waits (subject) WHERE kind = 'signal';

CREATE TABLE events (
    id BIGSERIAL PRIMARY KEY,
    case_id BIGINT NOT NULL,
    process TEXT NOT NULL,
    version TEXT,
    kind TEXT NOT NULL,
    activity TEXT NOT NULL,
    element TEXT,
    branch TEXT,
    participant TEXT,
    at BIGINT NOT NULL,
    started_at BIGINT,
    data TEXT
);
CREATE INDEX events_by_case ON events (case_id, id);

CREATE TABLE cursors (
    follower TEXT PRIMARY KEY,
    position BIGINT NOT NULL
);

-- Messages that came early, and signals for suspended cases.
CREATE TABLE inbox (
    id BIGSERIAL PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT,
    case_id BIGINT,
    process TEXT,
    from_case BIGINT,
    sent_by TEXT,
    variables TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX inbox_by_key ON inbox (key);
CREATE INDEX inbox_by_case ON inbox (case_id);

CREATE TABLE jobs (
    id BIGSERIAL PRIMARY KEY,
    kind TEXT NOT NULL,
    key TEXT UNIQUE,
    process TEXT,
    case_id BIGINT,
    payload TEXT NOT NULL,
    -- NULL once it has failed too often.
    due BIGINT,
    leased_until BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    revision BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX jobs_due ON jobs (due);
CREATE INDEX jobs_by_case ON jobs (case_id);

CREATE TABLE incidents (
    id BIGSERIAL PRIMARY KEY,
    source TEXT NOT NULL,
    subject TEXT NOT NULL,
    message TEXT NOT NULL,
    process TEXT,
    case_id BIGINT,
    element TEXT,
    opened_at BIGINT NOT NULL,
    resolved_at BIGINT,
    resolved_by TEXT
);
CREATE UNIQUE INDEX incidents_open ON incidents (subject, source) WHERE resolved_at IS NULL;
CREATE INDEX incidents_by_case ON incidents (case_id);

CREATE TABLE audit (
    id BIGSERIAL PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT,
    action TEXT NOT NULL,
    process TEXT,
    -- Not case_id: that an operator acted outlives the case's data.
    about_case BIGINT,
    detail TEXT NOT NULL
);
