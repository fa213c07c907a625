-- The priority of a dormant node that waits only for its turn. A new daemon puts those in line again.
ALTER TABLE jobs ADD COLUMN turn INTEGER;

-- The ids of large jobs whose nodes or values are being stored ahead of the jobs themselves.
CREATE TABLE staged (job INTEGER PRIMARY KEY);
