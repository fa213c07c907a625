-- A DAG's node that still waits for a parent as it did when it was submitted. The scheduler need not load it.
ALTER TABLE jobs ADD COLUMN dormant INTEGER NOT NULL DEFAULT 0;
