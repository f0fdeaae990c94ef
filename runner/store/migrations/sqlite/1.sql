-- Format 1. It is released, so it is never edited.

-- The format's number, the next id of each kind, and the times that retention keeps.
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO counters VALUES ('format', 0), ('tasks', 1), ('jobs', 1), ('runs', 1), ('alerts', 1),
    ('arrangements', 1), ('pruned_at', 0), ('jumped_from', 0), ('jumped_to', 0);

-- One row for each state folder that uses this database.
CREATE TABLE hosts (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, folder TEXT NOT NULL DEFAULT '', stamp TEXT NOT NULL DEFAULT '',
    boot TEXT NOT NULL DEFAULT '', seen_at INTEGER NOT NULL DEFAULT 0, free INTEGER NOT NULL DEFAULT -1,
    problems TEXT NOT NULL DEFAULT '[]', expired_at INTEGER);

-- What all hosts share about a task.
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, first_seen INTEGER NOT NULL, paused INTEGER NOT NULL,
    last_run INTEGER, last_success INTEGER, last_failure INTEGER, succeeded_at INTEGER,
    streak INTEGER NOT NULL DEFAULT 0, successes INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0,
    fingerprint TEXT NOT NULL, is_new INTEGER NOT NULL DEFAULT 1, withdrawn_at INTEGER);

-- A task's settings, as each host has them.
CREATE TABLE specs (
    task INTEGER NOT NULL, host TEXT NOT NULL, name TEXT NOT NULL, title TEXT NOT NULL, spec TEXT NOT NULL,
    problems TEXT NOT NULL, good INTEGER NOT NULL, broken INTEGER NOT NULL, held TEXT NOT NULL,
    PRIMARY KEY (task, host));

-- Each task's position in its schedules.
CREATE TABLE clocks (
    task INTEGER NOT NULL, scope TEXT NOT NULL, timing TEXT NOT NULL, through INTEGER NOT NULL, next_at INTEGER,
    PRIMARY KEY (task, scope)) WITHOUT ROWID;
CREATE INDEX clocks_by_time ON clocks (next_at);

-- Work that is to be run. A lane is one task's posted jobs in one queue.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, lane TEXT NOT NULL, task INTEGER NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL,
    run_at INTEGER NOT NULL, queued_at INTEGER NOT NULL, scheduled_for INTEGER, queue TEXT NOT NULL,
    host TEXT NOT NULL, worker INTEGER, attempt INTEGER NOT NULL, run INTEGER, name TEXT, error TEXT, cursor TEXT,
    payload TEXT);
CREATE INDEX jobs_by_lane ON jobs (state, lane, run_at, id);
CREATE INDEX jobs_delayed ON jobs (state, run_at) WHERE state = 'delayed';
CREATE INDEX jobs_unqueued ON jobs (task) WHERE lane = '';

-- The names that posted jobs have reserved, so that a repeated post adds no job.
CREATE TABLE job_names (
    task INTEGER NOT NULL, name TEXT NOT NULL, job INTEGER NOT NULL, expires_at INTEGER NOT NULL,
    PRIMARY KEY (task, name)) WITHOUT ROWID;
CREATE INDEX job_names_by_expiry ON job_names (expires_at);

-- One row for each attempt at a job.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, task INTEGER NOT NULL, job INTEGER, kind TEXT NOT NULL, status TEXT NOT NULL,
    attempt INTEGER NOT NULL, host TEXT NOT NULL, launcher TEXT, scope TEXT, worker INTEGER, queue TEXT, lock TEXT,
    scheduled_for INTEGER, started_at INTEGER, ended_at INTEGER, exit_code INTEGER, signal INTEGER, reason TEXT,
    progress REAL, stop TEXT, blocked_by INTEGER, missed INTEGER, missed_until INTEGER);
CREATE INDEX runs_by_task ON runs (task, id);
CREATE INDEX runs_running ON runs (id) WHERE status = 'running';

-- What runs wrote, in chunks.
CREATE TABLE output (
    run INTEGER NOT NULL, position INTEGER NOT NULL, stream INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (run, position));

-- Each worker's counters and last error.
CREATE TABLE workers (
    task INTEGER NOT NULL, scope TEXT NOT NULL, number INTEGER NOT NULL, iterations INTEGER NOT NULL,
    errors INTEGER NOT NULL, consecutive_errors INTEGER NOT NULL, last_duration INTEGER, last_started_at INTEGER,
    last_error TEXT NOT NULL, last_error_json TEXT NOT NULL, PRIMARY KEY (task, scope, number)) WITHOUT ROWID;

-- Alerts, pings and mails that wait to be sent.
CREATE TABLE alerts (
    id INTEGER PRIMARY KEY, target TEXT NOT NULL, kind TEXT NOT NULL, task INTEGER NOT NULL,
    created_at INTEGER NOT NULL, facts TEXT NOT NULL, refusals INTEGER NOT NULL DEFAULT 0);
CREATE INDEX alerts_by_target ON alerts (target, kind, id);

-- The addresses that they wait for.
CREATE TABLE alert_targets (
    id TEXT PRIMARY KEY, channel TEXT NOT NULL, address TEXT NOT NULL, host TEXT NOT NULL, first_at INTEGER,
    last_at INTEGER, failures INTEGER NOT NULL, retry_at INTEGER NOT NULL, spent_until INTEGER NOT NULL,
    holder TEXT NOT NULL, held_until INTEGER NOT NULL);

-- The latest incident of each kind, for each task or file.
CREATE TABLE incidents (
    task INTEGER NOT NULL, kind TEXT NOT NULL, file TEXT NOT NULL, is_open INTEGER NOT NULL, at INTEGER NOT NULL,
    relapses INTEGER NOT NULL, PRIMARY KEY (task, kind, file)) WITHOUT ROWID;
