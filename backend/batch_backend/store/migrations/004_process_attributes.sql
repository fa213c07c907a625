-- The limits, niceness, CPUs and ignored signals of a job's submitter. A DAG's nodes have those of their root.
CREATE TABLE process_attributes (job INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE TRIGGER job_with_attributes_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM process_attributes WHERE job = old.id;
END;
