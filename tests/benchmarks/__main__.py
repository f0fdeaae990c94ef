"""Times scriptrunner beside its peers, and prints Markdown tables: `python -m tests.benchmarks [NAME...]`.

It needs Linux, the `benchmarks` extra, and the programs redis-server and PostgreSQL. Run it on a quiet machine, in an
environment that holds nothing else: each `.pth` file there slows every cold start, which only the peers pay for.
A missed target is reported. A case whose work was not done right fails, and the exit code is then 1.
"""

import argparse
import compileall
import importlib.util
import sys
import time
import traceback

from tests.benchmarks import (
    backlog,
    cluster,
    commands,
    django_backend,
    files,
    folders,
    keys,
    lateness,
    long_queues,
    loops,
    ordinary,
    pages,
    pipelines,
    queues,
    report,
    searches,
    tricks,
    waiting,
)
from tests.benchmarks.trials import Plan

CASES = {
    **lateness.CASES,
    "loop": loops.loop,
    **ordinary.CASES,
    **folders.CASES,
    "history": commands.history,
    "searches": searches.searches,
    **queues.CASES,
    **keys.CASES,
    "waiting": waiting.waiting,
    "django": django_backend.django_backend,
    **pipelines.CASES,
    **cluster.CASES,
    "backlog": backlog.backlog,
    "files": files.files,
    **long_queues.CASES,
    "sweep": commands.sweep,
    "pages": pages.pages,
    "tricks": tricks.tricks,
}


def compile_packages():
    """Some installers leave this to the first import, which would then be timed."""
    for name in ("runner", "apscheduler", "cronstable", "rq", "redis", "huey", "pgqueuer", "requests"):
        if spec := importlib.util.find_spec(name):
            compileall.compile_dir(spec.submodule_search_locations[0], quiet=2)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"cases to run (default: all): {', '.join(CASES)}")
    parser.add_argument("--rounds", metavar="N", type=int, default=1, help="repeat, and give medians and ranges")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to check that the cases work")
    parser.add_argument("--no-peers", action="store_true", help="time only scriptrunner")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"no case is named {unknown[0]}; choose from {', '.join(CASES)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not __debug__:
        parser.error("the cases check their results with assert; run without -O")

    plan, rows, failed = Plan(args.rounds, args.quick, not args.no_peers), [], []
    print(report.setting(plan), flush=True)
    compile_packages()
    try:
        for name in args.names or CASES:
            began = time.monotonic()
            try:
                rows += list(CASES[name](plan))
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"{name}: {'FAILED' if name in failed else 'done'}, {time.monotonic() - began:.0f}s", file=sys.stderr)
    finally:
        print(report.tables(rows, plan))
    if failed:
        print(f"\n**FAILED, with no figures: {', '.join(failed)}**")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
