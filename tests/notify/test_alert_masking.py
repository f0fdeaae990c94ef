from runner.model.settings import Settings
from runner.model.task import Origin, Source, TaskSpec
from runner.notify.channels.alert_masking import secrets_of
from runner.notify.channels.table import CHANNELS, Channel, Topic


def test_every_channels_addresses_are_secret_except_mail_recipients(tmp_path, monkeypatch):
    monkeypatch.setitem(CHANNELS, "pager", Channel("pager:Pager", Topic.INCIDENTS, lambda *_: ["pager://key"]))
    folder = str(tmp_path)
    settings = Settings(folder, folder, notify=("json://project",), smtp="smtp://relay")
    source = Source(Origin.SCRIPT, folder, f"{folder}/a.sh", variables=(("MAILTO", "ops@example.org"),))
    secrets = set(secrets_of(TaskSpec("a.sh", source, notify=("json://task",), ping="http://ping"), settings))
    assert secrets >= {"pager://key", "json://project", "json://task", "http://ping", "smtp://relay"}
    assert "ops@example.org" not in secrets
