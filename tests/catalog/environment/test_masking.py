import pytest

from runner.catalog.environment.masking import shown_command


def shown(folder, command):
    folder.write("crontab", f"PIN=sesame\n# @secret PIN\n@daily {command}\n")
    [entry] = folder.scan().entries.values()
    return shown_command(entry.spec)


@pytest.mark.parametrize(
    ("command", "password"),
    [
        ("open {}", "sesame"),
        ("cd /x; PIN={} open", "1234"),
        ("PGPASSWORD={} pg_dump shop", "'two words'"),
        ("sh -c 'MYSQL_PWD={} dump'", "hunter2"),
        ("mysqldump -u me -p{} shop | gzip", "hunter2"),
        ("sshpass -p {} ssh -p 22 box", '"a;b"'),
        ("redis-cli -a {} save", "hunter2"),
        ("sync --to=x --password={} --all", "hunter2"),
        ("sync --access-token {} --all", "hunter2"),
        ("curl -fsu {} example.org", "me:hunter2"),
        ('curl -H "Authorization: Bearer {}" "example.org"', "hunter2"),
        ("curl -H 'X-Api-Key: {}' example.org", "hunter2"),
        ('curl "https://example.org/cron.php?a=1&cron_key={}"', "hunter2"),
        ("job && curl https://example.org/{}/start", "5b1f0c1e-77aa-4c3e-9d55-0123456789ab"),
        ("git pull https://{}@example.org/a.git", "hunter2"),
    ],
)
def test_a_command_is_shown_without_its_password(folder, command, password):
    assert shown(folder, command.format(password)) == command.format("***")


@pytest.mark.parametrize(
    "command",
    [
        "mkdir -p /var/x && cp -a a b",
        'TOKEN=$(cat ~/token) PGPASSWORD="$PIN" job --author me',
        "pg_dump --no-password shop",
        "mysql -p shop",
        "curl -s https://example.org/reports/daily?page=2",
    ],
)
def test_other_commands_are_shown_whole(folder, command):
    assert shown(folder, command) == command
