-- Imports and moves of many cases that the worker carries out, with their results.
CREATE TABLE bulk_jobs (
    id BIGSERIAL PRIMARY KEY,
    process TEXT NOT NULL,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    dry_run BIGINT NOT NULL,
    progress DOUBLE PRECISION NOT NULL DEFAULT 0,
    requested_at BIGINT NOT NULL,
    requested_by TEXT,
    ended_at BIGINT,
    message TEXT,
    request TEXT NOT NULL,
    result TEXT
);
CREATE INDEX bulk_jobs_by_process ON bulk_jobs (process, id);

-- A job's file, in compressed parts, until the job ends. Any node may take the job.
CREATE TABLE bulk_uploads (
    job BIGINT NOT NULL,
    part BIGINT NOT NULL,
    process TEXT NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (job, part)
);

-- Every form that has acted leaves a row there for a day.
CREATE INDEX credentials_by_expiry ON credentials (expires_at);
