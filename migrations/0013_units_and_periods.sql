-- Cases that got their version together, as those of one unit or one period, share a `cluster_id`.
ALTER TABLE experiment_history ADD COLUMN cluster_id BIGINT;
ALTER TABLE experiment_decisions ADD COLUMN cluster_id BIGINT;

-- A keyed digest of the case's unit, such as its customer. It goes when the case is erased.
ALTER TABLE experiment_decisions ADD COLUMN unit TEXT;
CREATE INDEX experiment_decisions_by_unit ON experiment_decisions (experiment, unit, id)
    WHERE unit IS NOT NULL;
