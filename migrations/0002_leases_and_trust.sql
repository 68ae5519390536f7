-- One lease serves jobs, service tasks and trainings.
ALTER TABLE jobs ADD COLUMN fence BIGINT NOT NULL DEFAULT 0;
ALTER TABLE waits ADD COLUMN fence BIGINT NOT NULL DEFAULT 0;
ALTER TABLE waits ADD COLUMN leased_until BIGINT NOT NULL DEFAULT 0;
ALTER TABLE trainings DROP COLUMN attempt;
ALTER TABLE trainings DROP COLUMN heard_at;

-- Whether the node that deployed it trusted scripts. NULL where that was not recorded.
ALTER TABLE versions ADD COLUMN trusted BIGINT;
ALTER TABLE versions ADD COLUMN needs_trust BIGINT NOT NULL DEFAULT 0;

ALTER TABLE inbox RENAME TO kept_messages;
ALTER TABLE outside_cases RENAME TO external_cases;

UPDATE events SET kind = 'report' WHERE kind = 'note' AND activity = 'PPI reported';
UPDATE events SET kind = 'reopen' WHERE kind = 'note' AND activity = 'Reopened'
    AND case_id IN (SELECT id FROM cases WHERE origin <> 'engine');
