"""Popular packages do the same with their imports made ahead as they do cold."""

import importlib.util
import re

import pytest

from tests.launcher.rig import compare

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
    "prometheus_client": "import psutil\nread = prometheus_client.REGISTRY.get_sample_value\n"
    "print(round(read('process_start_time_seconds') - psutil.Process().create_time(), 1) == 0)",
    "psutil": "import os\nprint(psutil.Process().pid == os.getpid(), psutil.cpu_count())",
    "psycopg": "try: psycopg.connect(host=__file__)\nexcept psycopg.OperationalError as error: print(error)",
    "requests": SERVER + "print(requests.Session().get(url).status_code)",
    "sqlalchemy": "print(sqlalchemy.create_engine('sqlite://').connect().scalar(sqlalchemy.text('select 1')))",
    "urllib3": SERVER + "print(urllib3.PoolManager().request('GET', url).status)",
    "yaml": "print(yaml.safe_dump(yaml.load('a: [1]', getattr(yaml, 'CSafeLoader', yaml.SafeLoader))))",
}
USES["boto3"] = "import botocore.config\n" + USES["boto3"]
SET_UP = """
import logging, os, sys, warnings
logging.basicConfig(level=logging.INFO)
logging.getLogger("httpx").setLevel(logging.WARNING)
warnings.filterwarnings("ignore")
os.environ.update(SHOP_API_KEY="1", PREFIX="1")
sys.path.insert(0, os.path.join(os.path.dirname(__file__), "lib"))
"""


@pytest.mark.parametrize("package", USES)
def test_a_package_is_imported_ahead_of_a_scripts_usual_set_up(rig, package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    rig.write(".env", "A=1")
    state = "print(warnings.filters, logging.root.handlers, len(sys.path))"
    program = rig.program("a.py", f"{SET_UP}import {package}\n{state}\n{USES[package]}")
    assert compare(rig, program)
    summary = rig.summary(program._replace(cwd=str(rig.root / "work")))
    # httpx imports rich, which draws a random number.
    label = "imported ahead of each run" if package == "httpx" else "imported once"
    assert re.search(rf"{label}: [^;]*\b{package}\b", summary), summary
