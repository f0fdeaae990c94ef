"""hashlib's `blake2b` and `sha256`, without loading OpenSSL, which would add 2 ms to each command and 3 MB to a runner.

This `sha256` is many times slower than OpenSSL's, so it is for short texts.
"""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hashlib import blake2b, sha256
else:
    try:
        from _blake2 import blake2b

        if sys.version_info >= (3, 12):
            from _sha2 import sha256
        else:
            from _sha256 import sha256
    except ImportError:  # Python can be built without its own.
        from hashlib import blake2b, sha256

__all__ = ["blake2b", "sha256"]
