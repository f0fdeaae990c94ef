-- Format 1. It is released, so it is never edited. ../sqlite/1.sql says what each table is for.
-- COLLATE "C" makes text sort as it does in SQLite.

CREATE TABLE counters (
    name TEXT COLLATE "C" PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO counters VALUES ('format', 0), ('tasks', 1), ('jobs', 1), ('runs', 1), ('alerts', 1),
    ('arrangements', 1), ('pruned_at', 0), ('jumped_from', 0), ('jumped_to', 0);

CREATE TABLE hosts (
    id TEXT COLLATE "C" PRIMARY KEY, name TEXT COLLATE "C" NOT NULL, folder TEXT COLLATE "C" NOT NULL DEFAULT '',
    stamp TEXT COLLATE "C" NOT NULL DEFAULT '', boot TEXT COLLATE "C" NOT NULL DEFAULT '',
    seen_at BIGINT NOT NULL DEFAULT 0, free BIGINT NOT NULL DEFAULT -1,
    problems TEXT COLLATE "C" NOT NULL DEFAULT '[]', expired_at BIGINT);

CREATE TABLE tasks (
    id BIGINT PRIMARY KEY, name TEXT COLLATE "C" NOT NULL UNIQUE, first_seen BIGINT NOT NULL, paused BIGINT NOT NULL,
    last_run BIGINT, last_success BIGINT, last_failure BIGINT, succeeded_at BIGINT, streak BIGINT NOT NULL DEFAULT 0,
    successes BIGINT NOT NULL DEFAULT 0, failures BIGINT NOT NULL DEFAULT 0, fingerprint TEXT COLLATE "C" NOT NULL,
    is_new BIGINT NOT NULL DEFAULT 1, withdrawn_at BIGINT);

CREATE TABLE specs (
    task BIGINT NOT NULL, host TEXT COLLATE "C" NOT NULL, name TEXT COLLATE "C" NOT NULL,
    title TEXT COLLATE "C" NOT NULL, spec TEXT COLLATE "C" NOT NULL, problems TEXT COLLATE "C" NOT NULL,
    good BIGINT NOT NULL, broken BIGINT NOT NULL, held TEXT COLLATE "C" NOT NULL, PRIMARY KEY (task, host));

CREATE TABLE clocks (
    task BIGINT NOT NULL, scope TEXT COLLATE "C" NOT NULL, timing TEXT COLLATE "C" NOT NULL, through BIGINT NOT NULL,
    next_at BIGINT, PRIMARY KEY (task, scope));
CREATE INDEX clocks_by_time ON clocks (next_at);

CREATE TABLE jobs (
    id BIGINT PRIMARY KEY, lane TEXT COLLATE "C" NOT NULL, task BIGINT NOT NULL, kind TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL, run_at BIGINT NOT NULL, queued_at BIGINT NOT NULL, scheduled_for BIGINT,
    queue TEXT COLLATE "C" NOT NULL, host TEXT COLLATE "C" NOT NULL, worker BIGINT, attempt BIGINT NOT NULL,
    run BIGINT, name TEXT COLLATE "C", error TEXT COLLATE "C", cursor TEXT COLLATE "C", payload TEXT COLLATE "C");
CREATE INDEX jobs_by_lane ON jobs (state, lane, run_at, id);
CREATE INDEX jobs_delayed ON jobs (state, run_at) WHERE state = 'delayed';
CREATE INDEX jobs_unqueued ON jobs (task) WHERE lane = '';

CREATE TABLE job_names (
    task BIGINT NOT NULL, name TEXT COLLATE "C" NOT NULL, job BIGINT NOT NULL, expires_at BIGINT NOT NULL,
    PRIMARY KEY (task, name));
CREATE INDEX job_names_by_expiry ON job_names (expires_at);

CREATE TABLE runs (
    id BIGINT PRIMARY KEY, task BIGINT NOT NULL, job BIGINT, kind TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL, attempt BIGINT NOT NULL, host TEXT COLLATE "C" NOT NULL,
    launcher TEXT COLLATE "C", scope TEXT COLLATE "C", worker BIGINT, queue TEXT COLLATE "C", lock TEXT COLLATE "C",
    scheduled_for BIGINT, started_at BIGINT, ended_at BIGINT, exit_code BIGINT, signal BIGINT,
    reason TEXT COLLATE "C", progress FLOAT8, stop TEXT COLLATE "C", blocked_by BIGINT, missed BIGINT,
    missed_until BIGINT);
CREATE INDEX runs_by_task ON runs (task, id);
CREATE INDEX runs_running ON runs (id) WHERE status = 'running';

CREATE TABLE output (
    run BIGINT NOT NULL, position BIGINT NOT NULL, stream BIGINT NOT NULL, data BYTEA NOT NULL,
    PRIMARY KEY (run, position));

CREATE TABLE workers (
    task BIGINT NOT NULL, scope TEXT COLLATE "C" NOT NULL, number BIGINT NOT NULL, iterations BIGINT NOT NULL,
    errors BIGINT NOT NULL, consecutive_errors BIGINT NOT NULL, last_duration BIGINT, last_started_at BIGINT,
    last_error TEXT COLLATE "C" NOT NULL, last_error_json TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (task, scope, number));

CREATE TABLE alerts (
    id BIGINT PRIMARY KEY, target TEXT COLLATE "C" NOT NULL, kind TEXT COLLATE "C" NOT NULL, task BIGINT NOT NULL,
    created_at BIGINT NOT NULL, facts TEXT COLLATE "C" NOT NULL, refusals BIGINT NOT NULL DEFAULT 0);
CREATE INDEX alerts_by_target ON alerts (target, kind, id);

CREATE TABLE alert_targets (
    id TEXT COLLATE "C" PRIMARY KEY, channel TEXT COLLATE "C" NOT NULL, address TEXT COLLATE "C" NOT NULL,
    host TEXT COLLATE "C" NOT NULL, first_at BIGINT, last_at BIGINT, failures BIGINT NOT NULL,
    retry_at BIGINT NOT NULL, spent_until BIGINT NOT NULL, holder TEXT COLLATE "C" NOT NULL,
    held_until BIGINT NOT NULL);

CREATE TABLE incidents (
    task BIGINT NOT NULL, kind TEXT COLLATE "C" NOT NULL, file TEXT COLLATE "C" NOT NULL, is_open BIGINT NOT NULL,
    at BIGINT NOT NULL, relapses BIGINT NOT NULL, PRIMARY KEY (task, kind, file));
