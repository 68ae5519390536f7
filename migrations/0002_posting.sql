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
