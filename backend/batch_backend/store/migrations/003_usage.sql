-- The sums over each job's ended attempts. A trigger keeps them, so that reading them costs the same for any job.
CREATE TABLE usage_totals (
    job INTEGER PRIMARY KEY,
    cpu_seconds REAL NOT NULL,
    peak_memory_mib REAL NOT NULL,
    peak_cpus REAL NOT NULL -- the most that one attempt kept busy on average, of those that took over a second
);
INSERT INTO usage_totals
    SELECT job, total(cpu_seconds), max(peak_memory_mib), max(CASE WHEN seconds > 1 THEN cpu_seconds / seconds ELSE 0 END)
    FROM attempts WHERE peak_memory_mib > 0 AND job IN (SELECT id FROM jobs) GROUP BY job;
CREATE TRIGGER attempt_measured AFTER INSERT ON attempts WHEN new.peak_memory_mib > 0 BEGIN
    INSERT INTO usage_totals VALUES (
        new.job,
        coalesce(new.cpu_seconds, 0),
        new.peak_memory_mib,
        CASE WHEN new.seconds > 1 THEN coalesce(new.cpu_seconds, 0) / new.seconds ELSE 0 END
    ) ON CONFLICT (job) DO UPDATE SET
        cpu_seconds = cpu_seconds + excluded.cpu_seconds,
        peak_memory_mib = max(peak_memory_mib, excluded.peak_memory_mib),
        peak_cpus = max(peak_cpus, excluded.peak_cpus);
END;

-- This finds stragglers. No attempt of a second or less is one, so very short tasks do not pay for it.
CREATE INDEX attempts_by_length ON attempts (job, seconds) WHERE seconds > 1;

-- How many of a large job's tasks were in each state, at a bounded number of moments.
CREATE TABLE activity (
    job INTEGER,
    time REAL,
    waiting INTEGER NOT NULL,
    running INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    PRIMARY KEY (job, time)
) WITHOUT ROWID;

CREATE TRIGGER measured_job_removed AFTER DELETE ON jobs BEGIN
    DELETE FROM usage_totals WHERE job = old.id;
    DELETE FROM activity WHERE job = old.id;
END;
