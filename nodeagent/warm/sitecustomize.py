"""The way into a Python process of a job with --warm, which has this file's directory on its PYTHONPATH.

Any Python must be able to read this file: a waiter that went past it would run the user's program.
"""

import os
import sys

try:
    import muster_warm

    muster_warm.start()
except BaseException:
    if "MUSTER_WAITING" in os.environ:
        os._exit(1)
    sys.stderr.write("muster: --warm does not work with this Python: " + str(sys.exc_info()[1]) + "\n")
