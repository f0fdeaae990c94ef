"""What is known of particular packages, where watching them would give too cautious a verdict."""

# What these modules do as they are imported is renewed for each run by `InheritedState`, or no run can notice it. The
# same goes for the standard library. test_packages.py compares their warm and cold runs.
REVIEWED = (
    *("numpy.random", "pandas._libs", "dateutil.parser", "psutil", "certifi", "requests."),
    "prometheus_client.process_collector",
)

# These copy all variables, only to expand ${NAME} in a file, to serve CGI requests and to pass them to a process.
HARMLESS_COPIERS = ("dotenv.main", "wsgiref.handlers", "git.cmd")

# These start programs that tell only about the machine.
MACHINE_PROBES = ("ctypes.util", "platform")

# By module and name, functions that only store one setting: matplotlib's backend, or a warning filter. The judge has a
# rule for each of those, so a call does not count as a use of the whole package.
SETTERS = {("matplotlib", "use"), ("urllib3", "disable_warnings")}

# No call of these packages has a bearing on a later import.
WITHOUT_SETTINGS = {"typing_extensions"}

# Native code is loaded only once in a process. That is harmless for these packages, and for the standard library
# except for the modules in STATEFUL, which keep references to the classes of their Python halves.
STATELESS = ("charset_normalizer", "markupsafe")
STATEFUL = {"_asyncio", "_ctypes"}

# Their native code can draw random bytes, but as it loads it does so for hash tables at most. OpenSSL notices a fork.
UNSEEDED = (
    *("numpy", "pandas", "psycopg", "lxml", "_cffi_backend"),
    *("pyarrow/libarrow.", "pyarrow/libarrow_compute.", "pyarrow/libparquet."),  # Not its cloud clients.
)
OPENSSL = ("libssl", "libcrypto")
