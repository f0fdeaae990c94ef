"""Delete temporary files that are over two minutes old.

@task "Prune the temp folder"
@after back_up.py
"""

import os
import time
from pathlib import Path

files = [path for path in Path(os.environ["SCRATCH"], "temp").iterdir() if path.is_file()]
old = [path for path in files if path.stat().st_mtime < time.time() - 120]
for path in old:
    path.unlink()
print(f"deleted {len(old)} of {len(files)} files")
