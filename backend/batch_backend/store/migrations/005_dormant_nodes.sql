-- A DAG's node that only waits, for a parent, a person or its turn. The scheduler need not have it in memory.
ALTER TABLE jobs ADD COLUMN dormant INTEGER NOT NULL DEFAULT 0;
