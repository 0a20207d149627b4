"""A second Python process, for work that may crash or never end. It quits when it is left idle."""

from __future__ import annotations

import faulthandler
import importlib
import io
import marshal
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any, TypeVar

from tensorlens.core.faults import Unsupported, attempt

Returned = TypeVar("Returned")

IDLE_SECONDS = 120
# A pool's threads would not share the rounding mode of the thread that gives them work.
_POOLS = "OMP OPENBLAS MKL BLIS NUMEXPR".split()
_ONE_THREAD = {f"{x}_NUM_THREADS": "1" for x in _POOLS} | {"VECLIB_MAXIMUM_THREADS": "1"}
_START = "import sys; sys.path[:] = sys.argv[1:]; from tensorlens.core.worker import serve; serve()"

_lock = threading.Lock()
_workers: dict[int, subprocess.Popen[bytes]] = {}  # by the parent, since a fork needs its own


class _Packer(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if type(item) is CodeType:
            return marshal.loads, (marshal.dumps(item),)
        is_module = type(item) is ModuleType
        return (importlib.import_module, (item.__name__,)) if is_module else NotImplemented


def in_worker(work: Callable[[], Returned], seconds: float) -> Returned:
    """Return what the work gives. If it raises, crashes or takes longer, raise `Unsupported`."""
    attempt(_Packer(request := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump, work)
    with _lock:
        # One that has been used may have quit, or been damaged by earlier work.
        for _ in range(1 + (os.getpid() in _workers)):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                failure, result = _ask(request.getvalue(), seconds)
                if failure:
                    raise Unsupported(failure)
                return result  # type: ignore[no-any-return]
    raise Unsupported("its process crashed, or did not finish")


def _ask(request: bytes, seconds: float) -> Any:
    worker = _workers.pop(os.getpid(), None) or subprocess.Popen(
        [sys.executable, "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _ONE_THREAD,
    )
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((request, seconds), worker.stdin)
        worker.stdin.flush()
        answer = pickle.load(worker.stdout)
    except BaseException:
        worker.kill()
        with suppress(OSError):
            worker.communicate()
        raise
    _workers[os.getpid()] = worker
    return answer


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the work prints must not get among them
    warnings.simplefilter("ignore")
    while True:
        faulthandler.dump_traceback_later(IDLE_SECONDS, exit=True)
        request, seconds = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            answer = pickle.dumps(("", pickle.loads(request)()))
        except Exception as error:
            answer = pickle.dumps((f"{type(error).__name__}: {error}", None))
        answers.write(answer)
        answers.flush()
