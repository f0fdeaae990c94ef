-- Format 2. Ids of jobs, runs and alerts come from the database, limits are rows, and finished jobs are kept.
-- A runner of format 1 that is still up fails at its first statement, which reads the dropped column runs.lock.

-- Each place that a busy worker has under a limit. The key keeps two hosts from taking the same one.
CREATE TABLE slots (
    resource TEXT NOT NULL, number INTEGER NOT NULL, task INTEGER NOT NULL, scope TEXT NOT NULL,
    worker INTEGER NOT NULL, host TEXT NOT NULL, launcher TEXT NOT NULL, run INTEGER NOT NULL, kind TEXT NOT NULL,
    queue TEXT NOT NULL, lock TEXT NOT NULL, expiry TEXT NOT NULL, due_at INTEGER,
    PRIMARY KEY (resource, number)) WITHOUT ROWID;
CREATE INDEX slots_by_task ON slots (task);
-- The launchers of these runs cannot be given deadlines, so their places never expire.
INSERT INTO slots SELECT 'workers:' || task || ':' || scope, worker, task, scope, worker, host, launcher, id, kind,
    queue, lock, 'never', NULL FROM runs
    WHERE id IN (SELECT MIN(id) FROM runs WHERE status = 'running' GROUP BY task, scope, worker);

-- Work that is to be run, or was. A finished job has no lane, which takes it out of the indexes of waiting jobs.
ALTER TABLE jobs RENAME TO old_jobs;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT, task INTEGER NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL,
    run_at INTEGER NOT NULL, queued_at INTEGER NOT NULL, scheduled_for INTEGER, queue TEXT NOT NULL,
    host TEXT NOT NULL, worker INTEGER, attempt INTEGER NOT NULL, run INTEGER, name TEXT, error TEXT, cursor TEXT,
    must_run INTEGER NOT NULL DEFAULT 0, losses INTEGER NOT NULL DEFAULT 0, waits_for TEXT NOT NULL DEFAULT '',
    priority INTEGER NOT NULL DEFAULT 0, key TEXT, replaces INTEGER NOT NULL DEFAULT 0, parent INTEGER, pipeline INTEGER,
    parent_task INTEGER NOT NULL DEFAULT 0, is_replaced INTEGER NOT NULL DEFAULT 0, started_by TEXT, args TEXT,
    payload TEXT);
INSERT INTO jobs (id, lane, task, kind, state, run_at, queued_at, scheduled_for, queue, host, worker, attempt, run,
    name, error, cursor, payload, must_run) SELECT *, run IS NOT NULL AND state <> 'running' FROM old_jobs;
DROP TABLE old_jobs;
CREATE INDEX jobs_by_lane ON jobs (state, lane, priority DESC, run_at, id) WHERE lane <> '';
CREATE INDEX jobs_delayed ON jobs (run_at) WHERE state = 'delayed';
CREATE INDEX jobs_unqueued ON jobs (task, run_at, id) WHERE lane = '';
CREATE INDEX jobs_waiting ON jobs (waits_for, run_at, id) WHERE lane = '' AND state = 'ready';
CREATE INDEX jobs_skippable ON jobs ((task + 0), run_at, id)
    WHERE lane = '' AND (kind = 'catchup' OR kind IN ('schedule', 'after', 'manual') AND must_run = 0);
CREATE INDEX jobs_by_pipeline ON jobs (pipeline, task, parent_task, state, (id + 0))
    WHERE pipeline IS NOT NULL AND is_replaced = 0;

-- Jobs that have ended, until their pipelines' next steps are decided.
CREATE TABLE endings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, pipeline INTEGER NOT NULL, task INTEGER NOT NULL, job INTEGER NOT NULL,
    status TEXT NOT NULL, host TEXT NOT NULL);
CREATE INDEX endings_by_pipeline ON endings (pipeline);

-- One row for each attempt at a job. It has a claim until its launcher has reported its end.
ALTER TABLE runs RENAME TO old_runs;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, job INTEGER, kind TEXT NOT NULL, status TEXT NOT NULL,
    attempt INTEGER NOT NULL, host TEXT NOT NULL, launcher TEXT, scope TEXT, worker INTEGER, queue TEXT,
    scheduled_for INTEGER, started_at INTEGER, ended_at INTEGER, exit_code INTEGER, signal INTEGER, reason TEXT,
    progress REAL, stop TEXT, blocked_by INTEGER, missed INTEGER, missed_until INTEGER, claim TEXT,
    losses INTEGER NOT NULL DEFAULT 0, pipeline INTEGER, cpu_ms INTEGER, max_rss INTEGER, result TEXT);
INSERT INTO runs SELECT id, task, job, kind, status, attempt, host, launcher, scope, worker, queue, scheduled_for,
    started_at, ended_at, exit_code, signal, reason, progress, stop, blocked_by, missed, missed_until,
    CASE WHEN status = 'running' THEN 'held' END, 0, NULL, NULL, NULL, NULL FROM old_runs;
DROP TABLE old_runs;
ALTER TABLE runs ADD COLUMN key TEXT;
ALTER TABLE runs ADD COLUMN rate_slot INTEGER;
CREATE INDEX runs_by_task ON runs (task, id);
CREATE INDEX runs_claimed ON runs (task, worker) WHERE claim IS NOT NULL;
CREATE INDEX runs_stopping ON runs (host) WHERE claim IS NOT NULL AND stop IS NOT NULL;
-- A job's earlier attempts. A run that succeeds has no reason, so it does not pay for this.
CREATE INDEX runs_unsuccessful ON runs (job) WHERE reason IS NOT NULL;

ALTER TABLE alerts RENAME TO old_alerts;
CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, kind TEXT NOT NULL, task INTEGER NOT NULL,
    created_at INTEGER NOT NULL, facts TEXT NOT NULL, refusals INTEGER NOT NULL DEFAULT 0);
INSERT INTO alerts SELECT * FROM old_alerts;
DROP TABLE old_alerts;
CREATE INDEX alerts_by_target ON alerts (target, kind, id);

DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence SELECT name, value - 1 FROM counters WHERE name IN ('jobs', 'runs', 'alerts');
INSERT INTO sqlite_sequence VALUES ('endings', 0);
DELETE FROM counters WHERE name IN ('jobs', 'runs', 'alerts');

-- Each host states its own terms. Others add up for how long it has been silent while the database was up.
ALTER TABLE hosts RENAME COLUMN expired_at TO counted_at;
ALTER TABLE hosts ADD COLUMN silence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD COLUMN lease INTEGER NOT NULL DEFAULT 10000;
ALTER TABLE hosts ADD COLUMN lock_lease INTEGER NOT NULL DEFAULT 300000;
ALTER TABLE hosts ADD COLUMN forgotten INTEGER NOT NULL DEFAULT 0;

-- What the audit log compares this host's tasks with. See `Baseline` in store/team/audit.py.
ALTER TABLE hosts ADD COLUMN audit_context TEXT NOT NULL DEFAULT '';
ALTER TABLE hosts ADD COLUMN audit_pending TEXT NOT NULL DEFAULT '{}';

-- Whether the host's name matches the task's @host.
ALTER TABLE specs ADD COLUMN belongs INTEGER NOT NULL DEFAULT 1;

-- The files that @onFile has taken, as each host last saw them. See model/seen_file.py.
CREATE TABLE seen_files (
    task INTEGER NOT NULL, key TEXT NOT NULL, host TEXT NOT NULL, size INTEGER NOT NULL, modified_ns INTEGER NOT NULL,
    changed_ns INTEGER NOT NULL, identity TEXT NOT NULL, device INTEGER NOT NULL, job INTEGER NOT NULL,
    gone_at INTEGER NOT NULL, PRIMARY KEY (task, key, host)) WITHOUT ROWID;
CREATE INDEX seen_files_by_absence ON seen_files ((task + 0), host, gone_at);

-- This number changes with any task's name or spec, so a post can tell whether an earlier lookup still holds. It is
-- random, so that a database that was restored or made anew does not reach the same number with other tasks.
CREATE TABLE tasks_version (value INTEGER NOT NULL PRIMARY KEY);
INSERT INTO tasks_version VALUES (random());
CREATE TRIGGER task_renamed AFTER UPDATE OF name ON tasks BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE TRIGGER spec_added AFTER INSERT ON specs BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE TRIGGER spec_changed AFTER UPDATE OF name, title, spec ON specs BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE TRIGGER spec_removed AFTER DELETE ON specs BEGIN
    UPDATE tasks_version SET value = random(); END;

-- Who did what, and each change to a task. See model/audit.py.
CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER NOT NULL, who TEXT, action TEXT NOT NULL, task INTEGER NOT NULL,
    group_name TEXT, detail TEXT NOT NULL, host TEXT NOT NULL, version TEXT NOT NULL);
CREATE INDEX audit_by_task ON audit (task, id);
INSERT INTO sqlite_sequence VALUES ('audit', 0);

-- See model/pause.py. Each task's row sums up the pauses that hold it, so that a dispatcher need not read them.
CREATE TABLE pauses (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT NOT NULL, task INTEGER NOT NULL, group_name TEXT NOT NULL,
    who TEXT NOT NULL, reason TEXT NOT NULL, at INTEGER NOT NULL, ends_at INTEGER, exempt TEXT NOT NULL);
INSERT INTO sqlite_sequence VALUES ('pauses', 0);
INSERT INTO pauses (scope, task, group_name, who, reason, at, exempt)
    SELECT CASE WHEN is_new = 1 THEN 'start_paused' ELSE 'task' END, id, '', '', '', 0, '[]' FROM tasks WHERE paused = 1;
ALTER TABLE tasks ADD COLUMN paused_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN pause_ends_at INTEGER;

-- The named tokens of the dashboard and the API, and the sessions that were ended before they expired.
CREATE TABLE tokens (
    name TEXT PRIMARY KEY, hash TEXT NOT NULL, can_change INTEGER NOT NULL, added_at INTEGER NOT NULL,
    added_by TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE logouts (session TEXT PRIMARY KEY, expires_at INTEGER NOT NULL) WITHOUT ROWID;

-- The task's @catchup at the time, on a job that makes up for a missed time and on the record of those that none does.
ALTER TABLE jobs ADD COLUMN catchup TEXT;
ALTER TABLE runs ADD COLUMN catchup TEXT;
-- The run was reported for holding up due times.
ALTER TABLE runs ADD COLUMN is_stuck INTEGER NOT NULL DEFAULT 0;

-- For each key, the jobs that wait, those that replace others, and the runs that hold it. See store/queue/keys.py.
CREATE INDEX jobs_by_key ON jobs (task, key, (id + 0)) WHERE key IS NOT NULL AND state IN ('ready', 'delayed');
CREATE INDEX jobs_replacing ON jobs (task, key, id) WHERE replaces = 1;
CREATE INDEX runs_by_key ON runs ((task + 0), key) WHERE key IS NOT NULL AND claim || '' = 'held';

-- The latest starts of each task with a @rate. See store/queue/rates.py.
CREATE TABLE rate_slots (
    task INTEGER NOT NULL, number INTEGER NOT NULL, started_at INTEGER NOT NULL,
    PRIMARY KEY (task, number)) WITHOUT ROWID;
CREATE INDEX rate_slots_by_start ON rate_slots (task, started_at);

-- How often each task has been restarted. An engine that sees a number change ends the processes that it keeps for it.
ALTER TABLE tasks ADD COLUMN restarts INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tasks_restarted ON tasks (id, restarts) WHERE restarts > 0;
-- The fingerprint of the script that a loop's iteration began with.
ALTER TABLE slots ADD COLUMN version TEXT NOT NULL DEFAULT '';

-- The cancelled jobs of long queues, and those queues, until the jobs' own rows say so. See store/queue/cancellations.py.
CREATE TABLE cancellations (
    block INTEGER NOT NULL, bits INTEGER NOT NULL, task INTEGER NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (block, bits)) WITHOUT ROWID;
CREATE TABLE closed_queues (
    task INTEGER NOT NULL, queue TEXT NOT NULL, first_job INTEGER NOT NULL,
    PRIMARY KEY (task, queue, first_job)) WITHOUT ROWID;
