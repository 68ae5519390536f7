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
