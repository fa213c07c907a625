-- The values of each parameter that is not a range, a thousand to a row.
CREATE TABLE param_values (job INTEGER, chunk INTEGER, name TEXT, body TEXT NOT NULL, PRIMARY KEY (job, chunk, name));

-- For a job with after_each whose earlier job has been deleted: the rows that the earlier job had in `runs`.
CREATE TABLE earlier_runs (job INTEGER, first INTEGER, phase INTEGER NOT NULL, PRIMARY KEY (job, first)) WITHOUT ROWID;

-- For a wait for quota: a list of each quota's name, limit, usage and wanted amount.
ALTER TABLE events ADD COLUMN shortfalls TEXT;

-- The runner's code for the cause of a hold.
ALTER TABLE tasks ADD COLUMN hold_code TEXT;

-- The runner's code for the cause of an attempt's end.
ALTER TABLE attempts ADD COLUMN code TEXT;
ALTER TABLE causes ADD COLUMN code TEXT;

-- What a task gets after running out of memory or time: a list of what its job asked, and what it is given.
ALTER TABLE tasks ADD COLUMN more_memory TEXT;
ALTER TABLE tasks ADD COLUMN more_time TEXT;

-- The time in which any of a job's tasks ran, and since when one has been running on top of that.
ALTER TABLE jobs ADD COLUMN running_seconds REAL;
ALTER TABLE jobs ADD COLUMN running_since REAL;

-- The memory that an attempt was granted, which an edit or growth can make differ from its job's.
ALTER TABLE attempts ADD COLUMN granted_memory_mib REAL;
