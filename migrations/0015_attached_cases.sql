-- Cases that run in an application's own SpiffWorkflow. runtime/attached_cases.py explains the columns.
CREATE TABLE attached_cases (
    case_id BIGINT PRIMARY KEY,
    workflow TEXT NOT NULL,
    source TEXT NOT NULL,
    diagram TEXT,
    after_event BIGINT NOT NULL,
    steps TEXT NOT NULL,
    event_counts TEXT NOT NULL,
    places TEXT NOT NULL,
    has_manual_steps BIGINT NOT NULL
) WITHOUT ROWID;

-- The outlines of their diagrams, where those were not deployed.
CREATE TABLE attached_diagrams (
    process TEXT NOT NULL,
    digest TEXT NOT NULL,
    outline TEXT NOT NULL,
    PRIMARY KEY (process, digest)
);

-- Each load of a workflow asks whether variables were set for it.
CREATE INDEX variables_set ON events (case_id, id) WHERE kind = 'edit' AND activity = 'Variables set';
