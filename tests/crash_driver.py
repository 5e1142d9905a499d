"""Runs commands in forked children, each of which may kill itself at its Nth durable step.

Forking after the imports saves seconds for each of a few hundred commands. It reads one JSON
request a line, and answers with the exit status, the output and the number of steps.
"""

import io
import itertools
import json
import os
import signal
import sys
import tempfile
from contextlib import redirect_stdout

import scipy.optimize
import scipy.sparse.linalg  # noqa: F401
import sklearn.linear_model  # noqa: F401
import xgboost  # noqa: F401

import quorabust.api.inputs
import quorabust.flows.refit
import quorabust.flows.release
import quorabust.flows.retrain
import quorabust.registry.migrations  # noqa: F401
from quorabust.cli.main import build_app
from quorabust.registry.database import Registry


def child(request, reply):
    steps = itertools.count(1)

    def step(*_):
        if next(steps) == request["kill_at"]:
            os.kill(os.getpid(), signal.SIGKILL)

    # Before a stored file gets its name, inside a write transaction, and just after its commit.
    fsync, writing = os.fsync, Registry.transaction
    os.fsync = lambda descriptor: (fsync(descriptor), step())

    class Counted:
        def __init__(self, registry, write):
            self.inner, self.write = writing(registry, write), write

        def __enter__(self):
            return self.inner.__enter__()

        def __exit__(self, *error):
            if self.write:
                step()
            self.inner.__exit__(*error)
            if self.write:
                step()

    Registry.transaction = lambda self, write: Counted(self, write)
    os.chdir(request["folder"])
    with redirect_stdout(io.StringIO()) as output:
        status = build_app()([*request["words"], "--json"], standalone_mode=False)
    reply.write(json.dumps([status, json.loads(output.getvalue()), next(steps) - 1]).encode())
    reply.flush()


for line in sys.stdin:
    with tempfile.TemporaryFile() as reply:
        if (pid := os.fork()) == 0:
            try:
                child(json.loads(line), reply)
            finally:
                os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        reply.seek(0)
        print(reply.read().decode() or json.dumps([code, None, None]), flush=True)
