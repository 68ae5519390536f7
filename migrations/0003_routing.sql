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
