-- # Imports

CREATE TABLE imports (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    status TEXT NOT NULL,
    file TEXT,
    at BIGINT NOT NULL,
    actor TEXT,
    -- Its events lie between these positions.
    after_event BIGINT NOT NULL,
    last_event BIGINT,
    result TEXT NOT NULL
);
CREATE INDEX imports_by_process ON imports (process, id);
CREATE INDEX imports_unfinished ON imports (id) WHERE status IN ('writing', 'undoing');

ALTER TABLE events ADD COLUMN import_id BIGINT;

-- At most one row: the import whose events are being written, and are hidden until it is gone.
CREATE TABLE event_drafts (
    import_id BIGINT PRIMARY KEY,
    after_event BIGINT NOT NULL
);

-- What that import will make of each case.
CREATE TABLE draft_cases (
    case_id BIGINT PRIMARY KEY,
    -- The last event of a known case when it was compared. NULL for a new case.
    seen BIGINT,
    reopens BIGINT NOT NULL,
    key TEXT NOT NULL,
    version TEXT,
    status TEXT NOT NULL,
    activity_count BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    variables TEXT NOT NULL
);

-- How a known case stood before an import changed it.
CREATE TABLE import_changes (
    case_id BIGINT NOT NULL,
    import_id BIGINT NOT NULL,
    earlier TEXT NOT NULL,
    PRIMARY KEY (case_id, import_id)
);
CREATE INDEX import_changes_by_import ON import_changes (import_id, case_id);

-- # Erasure

-- Tells a process from an earlier one of the same id, which nodes may still have cached.
ALTER TABLE processes ADD COLUMN incarnation BIGINT NOT NULL DEFAULT 0;

-- Keeps erased cases from coming back. The empty digest stands for every key.
CREATE TABLE erased_keys (
    process TEXT NOT NULL,
    digest TEXT NOT NULL,
    ended_at BIGINT NOT NULL,
    PRIMARY KEY (process, digest)
) WITHOUT ROWID;

-- The closing events of erased cases that a follower has yet to see.
CREATE TABLE erased_ends (
    position BIGINT PRIMARY KEY
);

-- The processes whose erased cases may still have left traces elsewhere.
CREATE TABLE erasure_cleanups (
    erased_from TEXT PRIMARY KEY,
    since BIGINT NOT NULL,
    -- Changes with each erasure, so that a clean-up under way does not tick off a later one.
    revision BIGINT NOT NULL DEFAULT 0,
    requested BIGINT NOT NULL,
    stage BIGINT NOT NULL DEFAULT 0
);

-- An error's own words, apart from the message, as they may quote a case.
ALTER TABLE incidents ADD COLUMN cause TEXT;
CREATE INDEX incidents_with_cause ON incidents (id) WHERE cause IS NOT NULL AND case_id IS NULL;

-- # What was measured of erased cases

-- PPI values and experiments' rows stay in their tables, under a negative case_id.
ALTER TABLE experiments ADD COLUMN erasures BIGINT NOT NULL DEFAULT 0;

CREATE TABLE alarm_totals (
    process TEXT NOT NULL,
    -- In which they were raised, since 1970.
    hour BIGINT NOT NULL,
    status TEXT NOT NULL,
    untreated_share DOUBLE PRECISION NOT NULL,
    -- -1 if it never became known.
    violated BIGINT NOT NULL,
    alarms BIGINT NOT NULL,
    PRIMARY KEY (process, hour, status, untreated_share, violated)
);

CREATE TABLE erased_outcomes (
    process TEXT NOT NULL,
    model BIGINT NOT NULL,
    cohort BIGINT NOT NULL,
    observed TEXT NOT NULL
);
CREATE INDEX erased_outcomes_in_order ON erased_outcomes (process, model, cohort);

-- Cases that were routed for another application count towards the idle limit too.
INSERT INTO external_cases (case_id, process, heard_at)
SELECT id, process, started_at FROM cases
WHERE origin = 'posted' AND ended_at IS NULL AND id NOT IN (SELECT case_id FROM external_cases);
