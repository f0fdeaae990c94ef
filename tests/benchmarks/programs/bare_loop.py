"""Runs a script over and over for some seconds, capturing its output and keeping no history. Prints how often."""

import os
import subprocess
import sys
import time

count, end = 0, time.monotonic() + float(sys.argv[2])
while count < 2 or time.monotonic() < end:
    os.environ["TASK_ITERATIONS"] = str(count)
    assert subprocess.run([sys.executable, sys.argv[1]], capture_output=True, check=True).stdout == b"done\n"
    count += 1
print(count)
