"""The fork server's first preload, which suspends garbage collection until a worker is forked.

The server's objects are modules, which live as long as the workers. Traversing those of torch and
timm would take a fifth of their import time, and half a second in each full collection of a worker.
"""

import gc
import os

gc.disable()
os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)
