-- How long steps have taken, by the buckets in runtime/step_times.py.
CREATE TABLE step_times (
    bucket BIGINT PRIMARY KEY,
    steps BIGINT NOT NULL,
    seconds DOUBLE PRECISION NOT NULL
);
