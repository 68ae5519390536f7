-- When a task opened is not when work on it began, which is its claim.
ALTER TABLE events ADD COLUMN enabled_at BIGINT;
ALTER TABLE waits ADD COLUMN claimed_at BIGINT NOT NULL DEFAULT 0;

CREATE INDEX assignment_notes ON events (case_id, element, id)
    WHERE kind = 'note' AND activity IN ('Assigned', 'Unassigned');

-- The engine's own events, which have an element, held the opening as their start. Claims were
-- kept only as notes. The last one counts, if it was made by whoever did or holds the task.
UPDATE events SET enabled_at = started_at, started_at = (
    SELECT CASE WHEN note.activity = 'Assigned' AND note.participant = events.participant
                 AND note.data = '{"to":"' || note.participant || '"}' THEN note.at END
    FROM events AS note
    WHERE note.case_id = events.case_id AND note.id < events.id AND note.element = events.element
      AND note.kind = 'note' AND note.activity IN ('Assigned', 'Unassigned')
      AND note.at >= events.started_at
    ORDER BY note.id DESC LIMIT 1
) WHERE element IS NOT NULL AND started_at IS NOT NULL;

UPDATE waits SET claimed_at = COALESCE((
    SELECT CASE WHEN note.activity = 'Assigned' AND note.participant = waits.assignee THEN note.at END
    FROM events AS note
    WHERE note.case_id = waits.case_id AND note.element = waits.element
      AND note.kind = 'note' AND note.activity IN ('Assigned', 'Unassigned')
      AND note.at >= waits.opened_at
    ORDER BY note.id DESC LIMIT 1
), 0) WHERE assignee IS NOT NULL;

DROP INDEX assignment_notes;
