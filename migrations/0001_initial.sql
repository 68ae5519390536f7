-- Times are microseconds since 1970. Erasing a case deletes from every table with a case_id.

-- # The runtime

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

-- # Other systems' cases

-- The open cases of other systems, and when each was last heard of.
CREATE TABLE outside_cases (
    case_id BIGINT PRIMARY KEY,
    process TEXT NOT NULL,
    heard_at BIGINT NOT NULL
);
CREATE INDEX outside_cases_by_silence ON outside_cases (process, heard_at);

CREATE TABLE posted_ids (
    case_id BIGINT NOT NULL,
    event_id TEXT NOT NULL,
    PRIMARY KEY (case_id, event_id)
) WITHOUT ROWID;

-- # PPIs

-- Each ended case's value of each PPI. Defining a PPI anew gives it a new `ppi` number.
CREATE TABLE ppi_values (
    case_id BIGINT NOT NULL,
    ppi BIGINT NOT NULL,
    -- Empty for a case of another system that names no version.
    version TEXT NOT NULL,
    start_day BIGINT NOT NULL,
    cancelled BIGINT NOT NULL,
    value DOUBLE PRECISION,
    missed BIGINT,
    PRIMARY KEY (case_id, ppi)
) WITHOUT ROWID;
CREATE INDEX ppi_values_by_day ON ppi_values (ppi, version, start_day, cancelled, value, missed);
CREATE INDEX ppi_values_by_value ON ppi_values (ppi, version, value) WHERE value IS NOT NULL;

-- # Experiments

CREATE TABLE experiments (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    revision BIGINT NOT NULL,
    state TEXT NOT NULL,
    results TEXT NOT NULL
);
CREATE INDEX experiments_by_process ON experiments (process, id);

-- The incumbent's cases from before the experiment. Those from a log file have no case_id.
CREATE TABLE experiment_history (
    id BIGSERIAL PRIMARY KEY,
    experiment BIGINT NOT NULL,
    case_id BIGINT,
    started_at BIGINT NOT NULL,
    context TEXT NOT NULL,
    outcome TEXT NOT NULL
);
CREATE INDEX experiment_history_in_order ON experiment_history (experiment, id);
CREATE INDEX experiment_history_by_case ON experiment_history (case_id);

CREATE TABLE experiment_decisions (
    id BIGSERIAL PRIMARY KEY,
    experiment BIGINT NOT NULL,
    case_id BIGINT NOT NULL UNIQUE,
    number BIGINT NOT NULL,
    -- The version's place in the experiment, and the chance that each version had.
    version BIGINT NOT NULL,
    shares TEXT NOT NULL,
    basis TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    context TEXT NOT NULL
);
CREATE INDEX experiment_decisions_in_order ON experiment_decisions (experiment, id);

-- Append-only. A case's later row, such as one with a reported value, replaces its earlier one.
CREATE TABLE experiment_outcomes (
    id BIGSERIAL PRIMARY KEY,
    experiment BIGINT NOT NULL,
    case_id BIGINT NOT NULL,
    outcome TEXT NOT NULL
);
CREATE INDEX experiment_outcomes_in_order ON experiment_outcomes (experiment, id);
CREATE INDEX experiment_outcomes_by_case ON experiment_outcomes (case_id);

-- # Prediction and adaptation

-- Which model is active is a setting of its process.
CREATE TABLE models (
    process TEXT NOT NULL,
    number BIGINT NOT NULL,
    -- What it predicts, as JSON: an expression, or its own copy of a PPI.
    target TEXT NOT NULL,
    -- How it was trained, as JSON, for retraining.
    recipe TEXT NOT NULL,
    card BYTEA NOT NULL,
    added_at BIGINT NOT NULL,
    added_by TEXT,
    PRIMARY KEY (process, number)
);

CREATE TABLE model_files (
    process TEXT NOT NULL,
    number BIGINT NOT NULL,
    name TEXT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (process, number, name)
);

CREATE TABLE model_reviews (
    process TEXT NOT NULL,
    number BIGINT NOT NULL,
    ended_cases BIGINT NOT NULL DEFAULT 0,
    drifting BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (process, number)
);

CREATE TABLE trainings (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    request TEXT NOT NULL,
    status TEXT NOT NULL,
    progress DOUBLE PRECISION NOT NULL DEFAULT 0,
    -- Rises when a node takes the training over, so that the node before it can write no more.
    attempt BIGINT NOT NULL DEFAULT 0,
    heard_at BIGINT NOT NULL DEFAULT 0,
    requested_at BIGINT NOT NULL,
    requested_by TEXT,
    ended_at BIGINT,
    model BIGINT,
    activated BIGINT NOT NULL DEFAULT 0,
    comparison TEXT,
    message TEXT
);
CREATE INDEX trainings_by_process ON trainings (process, id);
CREATE UNIQUE INDEX trainings_open ON trainings (process) WHERE ended_at IS NULL;

-- Written in every scored step, so it has no second index.
CREATE TABLE scores (
    case_id BIGINT NOT NULL,
    checkpoint BIGINT NOT NULL,
    model BIGINT NOT NULL,
    -- Tells a node whether its cached state of the case is the one that was committed.
    mark BIGINT NOT NULL,
    at BIGINT NOT NULL,
    probability DOUBLE PRECISION NOT NULL,
    votes DOUBLE PRECISION NOT NULL,
    outcome BIGINT,
    open BIGINT NOT NULL,
    deadline BIGINT,
    -- The activity, the next activities and the remaining time, as a JSON array.
    detail TEXT NOT NULL,
    PRIMARY KEY (case_id, checkpoint)
) WITHOUT ROWID;

-- How each ended case turned out, by the target of each model that scored it.
CREATE TABLE outcomes (
    case_id BIGINT NOT NULL,
    process TEXT NOT NULL,
    model BIGINT NOT NULL,
    violated BIGINT NOT NULL,
    PRIMARY KEY (case_id, model)
) WITHOUT ROWID;
CREATE INDEX outcomes_by_model ON outcomes (process, model, case_id, violated);

-- The key is what decides an adaptation once per case.
CREATE TABLE alarms (
    case_id BIGINT PRIMARY KEY,
    process TEXT NOT NULL,
    status TEXT NOT NULL,
    raised_at BIGINT NOT NULL,
    -- The chance that it had of being left untreated.
    untreated_share DOUBLE PRECISION NOT NULL,
    deadline BIGINT,
    violated BIGINT,
    model BIGINT NOT NULL,
    -- Why it was raised and what it sets off, as JSON.
    grounds TEXT NOT NULL,
    decided_at BIGINT,
    decided_by TEXT,
    delivered_at BIGINT,
    problem TEXT
);
CREATE INDEX alarms_by_time ON alarms (process, raised_at, case_id);
CREATE INDEX alarms_by_status
    ON alarms (process, status, untreated_share, violated, raised_at, deadline);

-- # Mining

-- Where each open case stands. A case that ended has no row; one that was cancelled keeps its own.
CREATE TABLE mining_cases (
    case_id BIGINT PRIMARY KEY,
    tail BYTEA NOT NULL
);

-- What the follower has seen since the states below were saved. A batch only appends to it.
CREATE TABLE mining_journal (
    process TEXT NOT NULL,
    position BIGINT NOT NULL,
    steps BIGINT NOT NULL,
    pieces BYTEA NOT NULL,
    PRIMARY KEY (process, position)
);

CREATE TABLE mining_states (
    process TEXT NOT NULL,
    -- Empty for the whole process.
    version TEXT NOT NULL,
    position BIGINT NOT NULL,
    state BYTEA NOT NULL,
    PRIMARY KEY (process, version)
);

-- The task of the diagram in which each business rule fired.
CREATE TABLE mining_rules (
    process TEXT NOT NULL,
    activity TEXT NOT NULL,
    element TEXT NOT NULL,
    PRIMARY KEY (process, activity, element)
);

-- # Users and access

CREATE TABLE users (
    id BIGSERIAL PRIMARY KEY,
    name TEXT NOT NULL,
    -- The name without its letter case, so that "Clerk" and "clerk" are one user.
    folded_name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    -- NULL for a system, which has tokens only.
    password_hash TEXT,
    created_at BIGINT NOT NULL
);

-- Sessions, API tokens and set-up links. Only the SHA-256 digest of each secret is kept.
CREATE TABLE credentials (
    id BIGSERIAL PRIMARY KEY,
    kind TEXT NOT NULL,
    digest TEXT NOT NULL UNIQUE,
    user_id BIGINT,
    name TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);

CREATE TABLE login_attempts (
    -- A digest, because people type passwords into the name field.
    name TEXT NOT NULL,
    address TEXT NOT NULL,
    at BIGINT NOT NULL
);

CREATE TABLE signing_keys (
    purpose TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);
