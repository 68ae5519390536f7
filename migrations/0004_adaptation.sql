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
