BEGIN TRANSACTION;
CREATE TABLE alert_targets (
    id TEXT PRIMARY KEY, channel TEXT NOT NULL, address TEXT NOT NULL, host TEXT NOT NULL, first_at INTEGER,
    last_at INTEGER, failures INTEGER NOT NULL, retry_at INTEGER NOT NULL, spent_until INTEGER NOT NULL,
    holder TEXT NOT NULL, held_until INTEGER NOT NULL);
CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, kind TEXT NOT NULL, task INTEGER NOT NULL,
    created_at INTEGER NOT NULL, facts TEXT NOT NULL, refusals INTEGER NOT NULL DEFAULT 0);
CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER NOT NULL, who TEXT, action TEXT NOT NULL, task INTEGER NOT NULL,
    group_name TEXT, detail TEXT NOT NULL, host TEXT NOT NULL, version TEXT NOT NULL);
CREATE TABLE cancellations (
    block INTEGER NOT NULL, bits INTEGER NOT NULL, task INTEGER NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (block, bits)) WITHOUT ROWID;
CREATE TABLE clocks (
    task INTEGER NOT NULL, scope TEXT NOT NULL, timing TEXT NOT NULL, through INTEGER NOT NULL, next_at INTEGER,
    PRIMARY KEY (task, scope)) WITHOUT ROWID;
INSERT INTO "clocks" VALUES(1,'','{"schedules":["0 3 * * *"]}',1798993394670,1799031600000);
CREATE TABLE closed_queues (
    task INTEGER NOT NULL, queue TEXT NOT NULL, first_job INTEGER NOT NULL,
    PRIMARY KEY (task, queue, first_job)) WITHOUT ROWID;
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "counters" VALUES('arrangements',2);
INSERT INTO "counters" VALUES('format',2);
INSERT INTO "counters" VALUES('jumped_from',0);
INSERT INTO "counters" VALUES('jumped_to',0);
INSERT INTO "counters" VALUES('pruned_at',1798993394712);
INSERT INTO "counters" VALUES('tasks',3);
CREATE TABLE endings (
    id INTEGER PRIMARY KEY AUTOINCREMENT, pipeline INTEGER NOT NULL, task INTEGER NOT NULL, job INTEGER NOT NULL,
    status TEXT NOT NULL, host TEXT NOT NULL);
CREATE TABLE hosts (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, folder TEXT NOT NULL DEFAULT '', stamp TEXT NOT NULL DEFAULT '',
    boot TEXT NOT NULL DEFAULT '', seen_at INTEGER NOT NULL DEFAULT 0, free INTEGER NOT NULL DEFAULT -1,
    problems TEXT NOT NULL DEFAULT '[]', counted_at INTEGER, silence INTEGER NOT NULL DEFAULT 0, lease INTEGER NOT NULL DEFAULT 10000, lock_lease INTEGER NOT NULL DEFAULT 300000, forgotten INTEGER NOT NULL DEFAULT 0, audit_context TEXT NOT NULL DEFAULT '', audit_pending TEXT NOT NULL DEFAULT '{}');
INSERT INTO "hosts" VALUES('0a1b2c3d','web-1','/srv/shop/tasks','','',0,-1,'[]',NULL,0,10000,300000,0,'','{}');
CREATE TABLE incidents (
    task INTEGER NOT NULL, kind TEXT NOT NULL, file TEXT NOT NULL, is_open INTEGER NOT NULL, at INTEGER NOT NULL,
    relapses INTEGER NOT NULL, PRIMARY KEY (task, kind, file)) WITHOUT ROWID;
CREATE TABLE job_names (
    task INTEGER NOT NULL, name TEXT NOT NULL, job INTEGER NOT NULL, expires_at INTEGER NOT NULL,
    PRIMARY KEY (task, name)) WITHOUT ROWID;
INSERT INTO "job_names" VALUES(2,'welcome',3,1799598195168);
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT, task INTEGER NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL,
    run_at INTEGER NOT NULL, queued_at INTEGER NOT NULL, scheduled_for INTEGER, queue TEXT NOT NULL,
    host TEXT NOT NULL, worker INTEGER, attempt INTEGER NOT NULL, run INTEGER, name TEXT, error TEXT, cursor TEXT,
    must_run INTEGER NOT NULL DEFAULT 0, losses INTEGER NOT NULL DEFAULT 0, waits_for TEXT NOT NULL DEFAULT '',
    priority INTEGER NOT NULL DEFAULT 0, key TEXT, replaces INTEGER NOT NULL DEFAULT 0, parent INTEGER, pipeline INTEGER,
    parent_task INTEGER NOT NULL DEFAULT 0, is_replaced INTEGER NOT NULL DEFAULT 0, started_by TEXT, args TEXT,
    payload TEXT, catchup TEXT);
INSERT INTO "jobs" VALUES(3,'2:mail',2,'posted','ready',1798993395168,1798993395168,NULL,'mail','',NULL,1,NULL,'welcome',NULL,NULL,0,0,'',0,NULL,0,NULL,NULL,0,0,NULL,NULL,'{"user": 7}',NULL);
CREATE TABLE logouts (session TEXT PRIMARY KEY, expires_at INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE output (
    run INTEGER NOT NULL, position INTEGER NOT NULL, stream INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (run, position));
INSERT INTO "output" VALUES(1,0,1,X'636F706965640A');
INSERT INTO "output" VALUES(2,0,1,X'636F706965640A');
INSERT INTO "output" VALUES(2,7,2,X'6469736B2066756C6C0A');
CREATE TABLE pauses (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope TEXT NOT NULL, task INTEGER NOT NULL, group_name TEXT NOT NULL,
    who TEXT NOT NULL, reason TEXT NOT NULL, at INTEGER NOT NULL, ends_at INTEGER, exempt TEXT NOT NULL);
CREATE TABLE rate_slots (
    task INTEGER NOT NULL, number INTEGER NOT NULL, started_at INTEGER NOT NULL,
    PRIMARY KEY (task, number)) WITHOUT ROWID;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, job INTEGER, kind TEXT NOT NULL, status TEXT NOT NULL,
    attempt INTEGER NOT NULL, host TEXT NOT NULL, launcher TEXT, scope TEXT, worker INTEGER, queue TEXT,
    scheduled_for INTEGER, started_at INTEGER, ended_at INTEGER, exit_code INTEGER, signal INTEGER, reason TEXT,
    progress REAL, stop TEXT, blocked_by INTEGER, missed INTEGER, missed_until INTEGER, claim TEXT,
    losses INTEGER NOT NULL DEFAULT 0, pipeline INTEGER, cpu_ms INTEGER, max_rss INTEGER, result TEXT, key TEXT, rate_slot INTEGER, catchup TEXT, is_stuck INTEGER NOT NULL DEFAULT 0);
INSERT INTO "runs" VALUES(1,1,1,'manual','succeeded',1,'0a1b2c3d','961040fcd6','',1,'',NULL,1798993394862,1798993394864,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0);
INSERT INTO "runs" VALUES(2,1,2,'manual','failed',1,'0a1b2c3d','fa3421c050','',1,'',NULL,1798993395003,1798993395005,2,NULL,'disk full (exit code 2)',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0);
CREATE TABLE seen_files (
    task INTEGER NOT NULL, key TEXT NOT NULL, host TEXT NOT NULL, size INTEGER NOT NULL, modified_ns INTEGER NOT NULL,
    changed_ns INTEGER NOT NULL, identity TEXT NOT NULL, device INTEGER NOT NULL, job INTEGER NOT NULL,
    gone_at INTEGER NOT NULL, PRIMARY KEY (task, key, host)) WITHOUT ROWID;
CREATE TABLE slots (
    resource TEXT NOT NULL, number INTEGER NOT NULL, task INTEGER NOT NULL, scope TEXT NOT NULL,
    worker INTEGER NOT NULL, host TEXT NOT NULL, launcher TEXT NOT NULL, run INTEGER NOT NULL, kind TEXT NOT NULL,
    queue TEXT NOT NULL, lock TEXT NOT NULL, expiry TEXT NOT NULL, due_at INTEGER, version TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (resource, number)) WITHOUT ROWID;
CREATE TABLE specs (
    task INTEGER NOT NULL, host TEXT NOT NULL, name TEXT NOT NULL, title TEXT NOT NULL, spec TEXT NOT NULL,
    problems TEXT NOT NULL, good INTEGER NOT NULL, broken INTEGER NOT NULL, held TEXT NOT NULL, belongs INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (task, host));
INSERT INTO "specs" VALUES(1,'0a1b2c3d','backup.sh','backup.sh','{"name":"backup.sh","source":{"origin":"script","root":"/srv/shop/tasks","file":"/srv/shop/tasks/backup.sh","script":"/srv/shop/tasks/backup.sh","shebang":["/bin/sh"],"fingerprint":"06ef3f1f9ec9d1a228f21388ead49fef","stamp":[9937715,129,1798993394551833581]},"title":"backup.sh","timing":{"schedules":["0 3 * * *"]},"timeout":3600000}','[]',1,0,'',1);
INSERT INTO "specs" VALUES(2,'0a1b2c3d','mail.sh','mail.sh','{"name":"mail.sh","source":{"origin":"script","root":"/srv/shop/tasks","file":"/srv/shop/tasks/mail.sh","script":"/srv/shop/tasks/mail.sh","shebang":["/bin/sh"],"fingerprint":"6609897fde35cf1aa10b117799d1b0dc","stamp":[9937730,50,1798993394551972611]},"title":"mail.sh","workers":2,"queue":"mail"}','[]',1,0,'',1);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, first_seen INTEGER NOT NULL, paused INTEGER NOT NULL,
    last_run INTEGER, last_success INTEGER, last_failure INTEGER, succeeded_at INTEGER,
    streak INTEGER NOT NULL DEFAULT 0, successes INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0,
    fingerprint TEXT NOT NULL, is_new INTEGER NOT NULL DEFAULT 1, withdrawn_at INTEGER, paused_at INTEGER NOT NULL DEFAULT 0, pause_ends_at INTEGER, restarts INTEGER NOT NULL DEFAULT 0);
INSERT INTO "tasks" VALUES(1,'backup.sh',1798993394670,0,2,1,2,1798993394864,1,1,1,'06ef3f1f9ec9d1a228f21388ead49fef',0,NULL,0,NULL,0);
INSERT INTO "tasks" VALUES(2,'mail.sh',1798993394670,1,NULL,NULL,NULL,NULL,0,0,0,'6609897fde35cf1aa10b117799d1b0dc',0,NULL,0,NULL,0);
CREATE TABLE tasks_version (value INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "tasks_version" VALUES(2111357087183320703);
CREATE TABLE tokens (
    name TEXT PRIMARY KEY, hash TEXT NOT NULL, can_change INTEGER NOT NULL, added_at INTEGER NOT NULL,
    added_by TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE workers (
    task INTEGER NOT NULL, scope TEXT NOT NULL, number INTEGER NOT NULL, iterations INTEGER NOT NULL,
    errors INTEGER NOT NULL, consecutive_errors INTEGER NOT NULL, last_duration INTEGER, last_started_at INTEGER,
    last_error TEXT NOT NULL, last_error_json TEXT NOT NULL, PRIMARY KEY (task, scope, number)) WITHOUT ROWID;
INSERT INTO "workers" VALUES(1,'',1,1,1,1,2,1798993394862,'disk full (exit code 2)','{"message": "disk full (exit code 2)", "exit_code": 2, "signal": null, "at": "2027-01-03T16:23:15.005+00:00", "run_id": 2, "stderr_tail": "disk full\n"}');
CREATE INDEX clocks_by_time ON clocks (next_at);
CREATE INDEX job_names_by_expiry ON job_names (expires_at);
CREATE INDEX slots_by_task ON slots (task);
CREATE INDEX jobs_by_lane ON jobs (state, lane, priority DESC, run_at, id) WHERE lane <> '';
CREATE INDEX jobs_delayed ON jobs (run_at) WHERE state = 'delayed';
CREATE INDEX jobs_unqueued ON jobs (task, run_at, id) WHERE lane = '';
CREATE INDEX jobs_waiting ON jobs (waits_for, run_at, id) WHERE lane = '' AND state = 'ready';
CREATE INDEX jobs_skippable ON jobs ((task + 0), run_at, id)
    WHERE lane = '' AND (kind = 'catchup' OR kind IN ('schedule', 'after', 'manual') AND must_run = 0);
CREATE INDEX jobs_by_pipeline ON jobs (pipeline, task, parent_task, state, (id + 0))
    WHERE pipeline IS NOT NULL AND is_replaced = 0;
CREATE INDEX endings_by_pipeline ON endings (pipeline);
CREATE INDEX runs_by_task ON runs (task, id);
CREATE INDEX runs_claimed ON runs (task, worker) WHERE claim IS NOT NULL;
CREATE INDEX runs_stopping ON runs (host) WHERE claim IS NOT NULL AND stop IS NOT NULL;
CREATE INDEX runs_unsuccessful ON runs (job) WHERE reason IS NOT NULL;
CREATE INDEX alerts_by_target ON alerts (target, kind, id);
CREATE INDEX seen_files_by_absence ON seen_files ((task + 0), host, gone_at);
CREATE TRIGGER task_renamed AFTER UPDATE OF name ON tasks BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE TRIGGER spec_added AFTER INSERT ON specs BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE TRIGGER spec_changed AFTER UPDATE OF name, title, spec ON specs BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE TRIGGER spec_removed AFTER DELETE ON specs BEGIN
    UPDATE tasks_version SET value = random(); END;
CREATE INDEX audit_by_task ON audit (task, id);
CREATE INDEX jobs_by_key ON jobs (task, key, (id + 0)) WHERE key IS NOT NULL AND state IN ('ready', 'delayed');
CREATE INDEX jobs_replacing ON jobs (task, key, id) WHERE replaces = 1;
CREATE INDEX runs_by_key ON runs ((task + 0), key) WHERE key IS NOT NULL AND claim || '' = 'held';
CREATE INDEX rate_slots_by_start ON rate_slots (task, started_at);
CREATE INDEX tasks_restarted ON tasks (id, restarts) WHERE restarts > 0;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('alerts',0);
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
INSERT INTO "sqlite_sequence" VALUES('runs',2);
INSERT INTO "sqlite_sequence" VALUES('endings',0);
COMMIT;
