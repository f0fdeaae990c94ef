"""Scripts that must behave the same warm, cold and by hand. A dict holds several files; `a.py` is the script."""

NOISY = "class Noisy:\n    def __del__(self): print('finalised', os.sep)\n"

CASES = {
    "identity": """
        import sys
        print(__name__, __file__, __doc__, __package__, __spec__, __cached__, sys.argv, sys.path, sys.executable)
        print(sorted(globals()), type(__loader__).__name__, type(__builtins__), sys.flags, sys.exc_info())
        print(vars(sys.modules["__main__"]) is globals(), getattr(sys, "orig_argv", [])[-2:])
    """,
    "a file that is not there": "import os\nos.stat('/absent')",
    "streams": """
        import sys
        for file in (sys.stdin, sys.stdout, sys.stderr):
            print(file.name, file.encoding, file.errors, file.isatty(), file.writable() and file.seekable())
        print(repr(sys.stdin.read()))
    """,
    "traceback": "import json\ndef f(): json.loads('{')\ntry: f()\nexcept ValueError as e: raise KeyError(1) from e",
    "syntax error": "import json\nprint(1)\ndef (",
    "syntax warning": "import json\nprint(1 is 1)",
    "coding line": "# coding: latin-1\nprint(ascii('é'))",
    "no future import leaks": "def f(a: int): pass\nprint(f.__annotations__)",
    "missing module": "import json, logging.nothing",
    "excepthook": "import sys\nsys.excepthook = lambda *e: print(e[0], e[2].tb_lineno)\n1 / 0",
    "broken excepthook": "import sys\nsys.excepthook = lambda *e: [][0]\n1 / 0",
    **{f"exit({v})": f"import sys\nsys.exit({v})" for v in ("", "0", "3", "256", "-1", "True", "'text'", "[1]", "0.0")},
    "os._exit": "import os, atexit\natexit.register(print, 1)\nos._exit(7)",
    "interrupt": "import atexit, signal\natexit.register(print, 1)\nsignal.raise_signal(signal.SIGINT)",
    "terminated": "import os\nos.kill(os.getpid(), 15)",
    "signal state": """
        import signal
        print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(0, []), signal.set_wakeup_fd(-1))
    """,
    "ps": """
        import os, subprocess
        print(str(os.getpid()) in subprocess.getoutput(f"pgrep -f 'python.* {__file__} argument$'").split())
    """,
    "atexit": "import atexit\natexit.register(print, 1)\natexit.register(print, 2)\nraise SystemExit(2)",
    "threads": """
        import atexit, os, threading, time
        atexit.register(print, "last")
        print(threading.main_thread().native_id == os.getpid(), threading.current_thread().name)
        threading.Thread(target=lambda: (time.sleep(0.05), print("joined"))).start()
        threading.Thread(target=time.sleep, args=[99], daemon=True).start()
    """,
    "pool left open": "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(print, 1)",
    "__del__": "import os\n" + NOISY + "a = Noisy()",
    "__del__ in a cycle": "import os\n" + NOISY + "a = Noisy()\na.a = a",
    "__del__ on a shared module": "import json, os\n" + NOISY + "json.a = Noisy()",
    "__del__ after an exception": "import os\n" + NOISY + "def f(a): 1 / 0\nf(Noisy())",
    "generator": "def f():\n    try: yield\n    finally: print('closed')\ng = f()\nnext(g)",
    "unclosed database": """
        import sqlite3
        db = sqlite3.connect("db")
        db.executescript("pragma journal_mode=wal; create table t(a)")
    """,
    "temporary files": "import tempfile as t\nd = t.TemporaryDirectory(dir='.')\nf = t.NamedTemporaryFile(dir='.')",
    "replaced stdout": "import sys\nsys.stdout = open('out', 'w')\nprint('text')",
    "rewrapped stdout": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint('text')",
    "stdout cannot be flushed": "import sys\nsys.stdout = open('/dev/full', 'w')\nprint('text')",
    "bytes on stdout": """
        import array, ctypes, sys
        for data in (b"", bytearray(b"a"), array.array("H", [0x6262]), ctypes.c_char(b"c"), "text"):
            print(sys.stdout.buffer.write(data))
    """,
    "C stdio": "import ctypes\nc = ctypes.CDLL(None)\nc.fopen.restype = ctypes.c_void_p\n"
    "c.fputs(b'text', ctypes.c_void_p(c.fopen(b'out', b'w')))",
    "fork": "import os\nif os.fork(): print(os.wait()[1])\nelse: raise SystemExit(3)",
    **{
        f"multiprocessing {method}": f"""
            import multiprocessing
            def f(n): return n * n
            if __name__ == "__main__":
                with multiprocessing.get_context("{method}").Pool(1) as pool: print(pool.map(f, [2, 3]))
        """
        for method in ("fork", "spawn")
    },
    "asyncio": """
        import asyncio
        async def main(): print(await (await asyncio.create_subprocess_exec("false")).wait())
        asyncio.run(main())
    """,
    "subprocess": "import subprocess\nsubprocess.run('ls /proc/self/fd; env | grep -v TASK_ | sort', shell=True)",
    "logging": """
        import logging, logging.handlers, os
        target = logging.FileHandler("out")
        logging.getLogger().addHandler(logging.handlers.MemoryHandler(99, target=target))
        logging.warning("kept until the end")
        print(logging.makeLogRecord({}).process == os.getpid())
    """,
    "warnings": "import warnings\nwarnings.warn('old', DeprecationWarning)",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "variable, then import": "import os\nos.environ['PYTHONTZPATH'] = '/x'\nimport zoneinfo\nprint(zoneinfo.TZPATH)",
    "sys.path before an import": {
        "a.py": "import sys\nsys.path.insert(0, sys.path[0] + '/lib')\nimport json\nprint(json.mine)",
        "lib/json.py": "mine = 1",
    },
    "local module": {"a.py": "import json\nprint(json.mine)", "json.py": "mine = 1"},
    "local module that an import uses": {"a.py": "import shutil\nprint(1)", "fnmatch.py": "print('mine')"},
    "local modules that we use": {"a.py": "import select, fcntl", "select.py": "print(1)", "fcntl.py": "print(2)"},
    "local runner": {"a.py": "import runner\nprint(runner.mine)", "runner.py": "mine = 1"},
    "unimported submodule": "import logging\nprint(hasattr(logging, 'handlers'))",
}

# Their results depend on the order of finalisers, which free-threaded Python varies even by hand.
UNCLOSED_FILES = {
    "unclosed file": "f = open('out', 'w')\nf.write('text')",
    "unclosed file and a function": "f = open('out', 'w')\nf.write('text')\ndef g(): pass",
    "unclosed file on a shared module": "import json\njson.f = open('out', 'w')\njson.f.write('text')",
    "file written by __del__": "class A:\n    def __del__(self): f.write('last')\na = A()\nf = open('out', 'w')",
    "unclosed gzip": "import gzip\nf = gzip.GzipFile('out', 'w', mtime=0)\nf.write(b'text')",
    "unclosed archive": "import zipfile\nz = zipfile.ZipFile('out', 'w')\nz.writestr(zipfile.ZipInfo('a'), 'b')",
}
