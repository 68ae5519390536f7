-- Questions about a process's history that the worker answers.
CREATE TABLE analyses (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    kind TEXT NOT NULL,
    question TEXT NOT NULL,
    status TEXT NOT NULL,
    progress DOUBLE PRECISION NOT NULL DEFAULT 0,
    requested_at BIGINT NOT NULL,
    requested_by TEXT,
    ended_at BIGINT,
    message TEXT,
    -- It may have read so many cases: those up to the last that were open or had ended since then.
    cases BIGINT NOT NULL DEFAULT 0,
    last_case BIGINT NOT NULL DEFAULT 0,
    ended_since BIGINT,
    answer TEXT
);
CREATE INDEX analyses_by_process ON analyses (process, id);
