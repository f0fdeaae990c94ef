-- Format 2. ../sqlite/2.sql says what each change is for.

CREATE TABLE slots (
    resource TEXT COLLATE "C" NOT NULL, number BIGINT NOT NULL, task BIGINT NOT NULL, scope TEXT COLLATE "C" NOT NULL,
    worker BIGINT NOT NULL, host TEXT COLLATE "C" NOT NULL, launcher TEXT COLLATE "C" NOT NULL, run BIGINT NOT NULL,
    kind TEXT COLLATE "C" NOT NULL, queue TEXT COLLATE "C" NOT NULL, lock TEXT COLLATE "C" NOT NULL,
    expiry TEXT COLLATE "C" NOT NULL, due_at BIGINT, PRIMARY KEY (resource, number));
CREATE INDEX slots_by_task ON slots (task);
INSERT INTO slots SELECT 'workers:' || task || ':' || scope, worker, task, scope, worker, host, launcher, id, kind,
    queue, lock, 'never', NULL FROM runs
    WHERE id IN (SELECT MIN(id) FROM runs WHERE status = 'running' GROUP BY task, scope, worker);

DROP INDEX jobs_by_lane, jobs_delayed, jobs_unqueued;
CREATE SEQUENCE jobs_ids OWNED BY jobs.id;
ALTER TABLE jobs ALTER id SET DEFAULT nextval('jobs_ids'), ALTER lane DROP NOT NULL,
    ADD must_run BIGINT NOT NULL DEFAULT 0, ADD losses BIGINT NOT NULL DEFAULT 0,
    ADD waits_for TEXT COLLATE "C" NOT NULL DEFAULT '', ADD priority BIGINT NOT NULL DEFAULT 0,
    ADD key TEXT COLLATE "C", ADD parent BIGINT, ADD pipeline BIGINT, ADD started_by TEXT COLLATE "C",
    ADD parent_task BIGINT NOT NULL DEFAULT 0, ADD is_replaced BIGINT NOT NULL DEFAULT 0, ADD args TEXT COLLATE "C";
UPDATE jobs SET must_run = 1 WHERE run IS NOT NULL AND state <> 'running';
CREATE INDEX jobs_by_lane ON jobs (state, lane, priority DESC, run_at, id) WHERE lane <> '';
CREATE INDEX jobs_delayed ON jobs (run_at) WHERE state = 'delayed';
CREATE INDEX jobs_unqueued ON jobs (task, run_at, id) WHERE lane = '';
CREATE INDEX jobs_waiting ON jobs (waits_for, run_at, id) WHERE lane = '' AND state = 'ready';
CREATE INDEX jobs_skippable ON jobs ((task + 0), run_at, id)
    WHERE lane = '' AND (kind = 'catchup' OR kind IN ('schedule', 'after', 'manual') AND must_run = 0);
CREATE INDEX jobs_by_pipeline ON jobs (pipeline, task, parent_task, state, (id + 0))
    WHERE pipeline IS NOT NULL AND is_replaced = 0;

CREATE SEQUENCE endings_ids;
CREATE TABLE endings (
    id BIGINT PRIMARY KEY DEFAULT nextval('endings_ids'), pipeline BIGINT NOT NULL, task BIGINT NOT NULL,
    job BIGINT NOT NULL, status TEXT COLLATE "C" NOT NULL, host TEXT COLLATE "C" NOT NULL);
CREATE INDEX endings_by_pipeline ON endings (pipeline);

CREATE SEQUENCE runs_ids OWNED BY runs.id;
ALTER TABLE runs ALTER id SET DEFAULT nextval('runs_ids'), DROP lock, ADD claim TEXT COLLATE "C",
    ADD losses BIGINT NOT NULL DEFAULT 0, ADD pipeline BIGINT, ADD cpu_ms BIGINT, ADD max_rss BIGINT,
    ADD result TEXT COLLATE "C";
UPDATE runs SET claim = 'held' WHERE status = 'running';
DROP INDEX runs_running;
CREATE INDEX runs_claimed ON runs (task, worker) WHERE claim IS NOT NULL;
CREATE INDEX runs_stopping ON runs (host) WHERE claim IS NOT NULL AND stop IS NOT NULL;
CREATE INDEX runs_unsuccessful ON runs (job) WHERE reason IS NOT NULL;

CREATE SEQUENCE alerts_ids OWNED BY alerts.id;
ALTER TABLE alerts ALTER id SET DEFAULT nextval('alerts_ids');

PERFORM setval(name || '_ids', value, false) FROM counters WHERE name IN ('jobs', 'runs', 'alerts');
DELETE FROM counters WHERE name IN ('jobs', 'runs', 'alerts');

ALTER TABLE hosts RENAME expired_at TO counted_at;
ALTER TABLE hosts ADD silence BIGINT NOT NULL DEFAULT 0, ADD lease BIGINT NOT NULL DEFAULT 10000,
    ADD lock_lease BIGINT NOT NULL DEFAULT 300000, ADD forgotten BIGINT NOT NULL DEFAULT 0;
ALTER TABLE hosts ADD audit_context TEXT NOT NULL DEFAULT '', ADD audit_pending TEXT NOT NULL DEFAULT '{}';

ALTER TABLE specs ADD belongs BIGINT NOT NULL DEFAULT 1;

-- Each job leaves old row versions behind. Vacuum by their number, not by their share of a table that holds history.
ALTER TABLE jobs SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
ALTER TABLE runs SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);

CREATE TABLE seen_files (
    task BIGINT NOT NULL, key TEXT COLLATE "C" NOT NULL, host TEXT COLLATE "C" NOT NULL, size BIGINT NOT NULL,
    modified_ns BIGINT NOT NULL, changed_ns BIGINT NOT NULL, identity TEXT COLLATE "C" NOT NULL, device BIGINT NOT NULL,
    job BIGINT NOT NULL, gone_at BIGINT NOT NULL, PRIMARY KEY (task, key, host));
CREATE INDEX seen_files_by_absence ON seen_files ((task + 0), host, gone_at);

CREATE TABLE tasks_version (value BIGINT NOT NULL PRIMARY KEY);
INSERT INTO tasks_version VALUES (random() * 1e15);
CREATE FUNCTION change_tasks_version() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('UPDATE %I.tasks_version SET value = random() * 1e15', TG_TABLE_SCHEMA); RETURN NULL; END $$;
CREATE TRIGGER task_renamed AFTER UPDATE OF name ON tasks EXECUTE FUNCTION change_tasks_version();
CREATE TRIGGER specs_changed AFTER INSERT OR DELETE OR UPDATE OF name, title, spec ON specs
    EXECUTE FUNCTION change_tasks_version();

CREATE SEQUENCE audit_ids;
CREATE TABLE audit (
    id BIGINT PRIMARY KEY DEFAULT nextval('audit_ids'), at BIGINT NOT NULL, who TEXT COLLATE "C",
    action TEXT COLLATE "C" NOT NULL, task BIGINT NOT NULL, group_name TEXT COLLATE "C",
    detail TEXT COLLATE "C" NOT NULL, host TEXT COLLATE "C" NOT NULL, version TEXT COLLATE "C" NOT NULL);
CREATE INDEX audit_by_task ON audit (task, id);

CREATE SEQUENCE pauses_ids;
CREATE TABLE pauses (
    id BIGINT PRIMARY KEY DEFAULT nextval('pauses_ids'), scope TEXT COLLATE "C" NOT NULL, task BIGINT NOT NULL,
    group_name TEXT COLLATE "C" NOT NULL, who TEXT COLLATE "C" NOT NULL, reason TEXT COLLATE "C" NOT NULL,
    at BIGINT NOT NULL, ends_at BIGINT, exempt TEXT COLLATE "C" NOT NULL);
INSERT INTO pauses (scope, task, group_name, who, reason, at, exempt)
    SELECT CASE WHEN is_new = 1 THEN 'start_paused' ELSE 'task' END, id, '', '', '', 0, '[]' FROM tasks WHERE paused = 1;
ALTER TABLE tasks ADD paused_at BIGINT NOT NULL DEFAULT 0, ADD pause_ends_at BIGINT;

CREATE TABLE tokens (
    name TEXT COLLATE "C" PRIMARY KEY, hash TEXT COLLATE "C" NOT NULL, can_change BIGINT NOT NULL,
    added_at BIGINT NOT NULL, added_by TEXT COLLATE "C" NOT NULL);
CREATE TABLE logouts (session TEXT COLLATE "C" PRIMARY KEY, expires_at BIGINT NOT NULL);

ALTER TABLE jobs ADD catchup TEXT COLLATE "C";
ALTER TABLE runs ADD catchup TEXT COLLATE "C", ADD is_stuck BIGINT NOT NULL DEFAULT 0;

-- The names of jobs that an application's open transaction has posted. See store/queue/pending_posts.py. No row is ever
-- committed, so each transaction sees only its own, and SQLite needs no such table.
CREATE TABLE pending_names (
    job BIGINT PRIMARY KEY, task BIGINT NOT NULL, name TEXT COLLATE "C" NOT NULL, former_job BIGINT,
    expires_at BIGINT NOT NULL);
CREATE INDEX pending_names_by_name ON pending_names (task, name);
CREATE FUNCTION take_pending_names() RETURNS trigger LANGUAGE plpgsql SET search_path = '' AS $$
DECLARE pending record;
BEGIN
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA), true);
    -- The first call takes them all, in the order in which every post locks names, so that none can deadlock.
    IF NOT EXISTS (SELECT FROM pending_names WHERE job = NEW.job) THEN RETURN NULL; END IF;
    FOR pending IN SELECT * FROM pending_names ORDER BY task, name, job LOOP
        -- A job that it replaces may have taken the name since the post.
        DELETE FROM job_names AS taken WHERE task = pending.task AND name = pending.name
            AND (job = pending.former_job OR job < pending.job
                AND (SELECT key FROM jobs WHERE id = taken.job AND state || '' IN ('ready', 'delayed'))
                    = (SELECT key FROM jobs WHERE id = pending.job AND replaces + 0 = 1));
        BEGIN  -- Not ON CONFLICT, which at REPEATABLE READ would fail the application's commit.
            INSERT INTO job_names VALUES (pending.task, pending.name, pending.job, pending.expires_at);
        EXCEPTION WHEN unique_violation THEN
            UPDATE jobs SET state = 'cancelled', lane = NULL, pipeline = NULL, replaces = 0,
                error = 'another post took its name first' WHERE id = pending.job;
        END;
    END LOOP;
    DELETE FROM pending_names;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER names_taken_at_commit AFTER INSERT ON pending_names INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION take_pending_names();

ALTER TABLE jobs ADD replaces BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD key TEXT COLLATE "C", ADD rate_slot BIGINT;
CREATE INDEX jobs_by_key ON jobs (task, key, (id + 0)) WHERE key IS NOT NULL AND state IN ('ready', 'delayed');
CREATE INDEX jobs_replacing ON jobs (task, key, id) WHERE replaces = 1;
CREATE INDEX runs_by_key ON runs ((task + 0), key) WHERE key IS NOT NULL AND claim || '' = 'held';

CREATE TABLE rate_slots (
    task BIGINT NOT NULL, number BIGINT NOT NULL, started_at BIGINT NOT NULL, PRIMARY KEY (task, number));
CREATE INDEX rate_slots_by_start ON rate_slots (task, started_at);

ALTER TABLE tasks ADD restarts BIGINT NOT NULL DEFAULT 0;
CREATE INDEX tasks_restarted ON tasks (id, restarts) WHERE restarts > 0;
ALTER TABLE slots ADD version TEXT COLLATE "C" NOT NULL DEFAULT '';

CREATE TABLE cancellations (
    block BIGINT NOT NULL, bits BIGINT NOT NULL, task BIGINT NOT NULL, at BIGINT NOT NULL, PRIMARY KEY (block, bits));
CREATE TABLE closed_queues (
    task BIGINT NOT NULL, queue TEXT COLLATE "C" NOT NULL, first_job BIGINT NOT NULL,
    PRIMARY KEY (task, queue, first_job));
