"""Each package on the fork-safe list does the same warm as cold, and reads no variable that we do not know of."""

import importlib.util
import itertools
import random
import subprocess
import sys

import pytest

from runner.launcher.child.hooks import is_read_on_import
from runner.launcher.forkserver.diagnostics import cold_reasons
from runner.launcher.forkserver.preload_policy import FORK_SAFE
from tests.launcher.rig import ENV, compare

SERVER = """
import http.server, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
server.RequestHandlerClass.log_message = lambda *_: None
threading.Thread(target=server.handle_request).start()
url = f"http://127.0.0.1:{server.server_port}"
"""
USES = {
    "boto3": SERVER + "config = botocore.config.Config(retries={'max_attempts': 0})\n"
    "s3 = boto3.client('s3', 'eu-west-1', endpoint_url=url, config=config,"
    " aws_access_key_id='a', aws_secret_access_key='b')\n"
    "try: s3.list_buckets()\nexcept s3.exceptions.ClientError as error: print(error.response['Error']['Code'])",
    "botocore": "import botocore.session\nprint(botocore.session.get_session().get_available_partitions())",
    "bs4": "print(bs4.BeautifulSoup('<p>a', 'html.parser'))",
    "certifi": "print(certifi.where(), len(certifi.contents()))",
    "click": "click.command()(lambda: click.echo(click.get_current_context().info_name))()",
    "dateutil": "from dateutil import parser, tz\nprint(parser.parse('1 May 2020').astimezone(tz.tzlocal()))",
    "dotenv": "print(dotenv.dotenv_values(dotenv.find_dotenv()))",
    "httpx": SERVER + "print(httpx.get(url).status_code)",
    "jinja2": "print(jinja2.Template('{{ 1 + 1 }}').render())",
    "numpy": "a = numpy.ones((400, 400))\nprint((a @ a).sum())",
    "pandas": "print(pandas.DataFrame({'a': [1, 1], 'b': [2, 3]}).groupby('a').sum().to_csv())",
    "psutil": "import os\nprint(psutil.Process().pid == os.getpid(), psutil.cpu_count())",
    "psycopg": "try: psycopg.connect(host=__file__)\nexcept psycopg.OperationalError as error: print(error)",
    "requests": SERVER + "print(requests.Session().get(url).status_code)",
    "sqlalchemy": "print(sqlalchemy.create_engine('sqlite://').connect().scalar(sqlalchemy.text('select 1')))",
    "urllib3": SERVER + "print(urllib3.PoolManager().request('GET', url).status)",
    "yaml": "print(yaml.safe_dump(yaml.load('a: [1]', getattr(yaml, 'CSafeLoader', yaml.SafeLoader))))",
}
USES["boto3"] = "import botocore.config\n" + USES["boto3"]
SPY = """
import os, sys
get = os._Environ.__getitem__
os._Environ.__getitem__ = lambda self, key: (print(key), get(self, key))[1]
__import__(sys.argv[1])
"""


@pytest.mark.parametrize("package", sorted(FORK_SAFE))
def test_a_fork_safe_package(rig, package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    rig.write(".env", "A=1")
    program = rig.program("a.py", f"import {package}\n{USES[package]}")
    assert compare(rig, program)
    assert cold_reasons([program], rig.folder) == {}
    assert any(package in parent.cmdline() for parent in rig.launcher.children())
    read = subprocess.check_output([sys.executable, "-c", SPY, package], env=ENV, text=True).split()
    assert [name for name in read if not is_read_on_import(name)] == []


def test_many_differing_imports_leave_no_script_to_start_cold(rig):
    rng, modules = random.Random(4), ["click", "dotenv", "jinja2", "psutil", "yaml", "certifi"]
    probe = "import os\nprint(b'forkserver' in open(f'/proc/{os.getppid()}/cmdline', 'rb').read())"
    mixes = rng.sample([mix for size in (2, 3) for mix in itertools.combinations(modules, size)], 16)
    programs = [rig.program(f"s{n}.py", f"import {', '.join(mix)}\n{probe}") for n, mix in enumerate(mixes)]
    runs = [rig.start(program) for program in programs]
    assert [rig.wait(run).out for run in runs] == ["True\n"] * 16
