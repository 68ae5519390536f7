-- The edition of the engine's rules by which a version's files are read. It never changes.
ALTER TABLE versions ADD COLUMN edition BIGINT NOT NULL DEFAULT 1;
