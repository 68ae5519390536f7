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
