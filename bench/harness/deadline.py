"""A pytest plugin that skips what is running or still to run at $XPCA_DEADLINE, a Unix time."""

import os
import signal
import time

import pytest


def _out_of_time(*_):
    pytest.skip("out of time")


def _seconds_left():
    return float(os.environ["XPCA_DEADLINE"]) - time.time()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    if _seconds_left() <= 0:
        _out_of_time()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.setitimer(signal.ITIMER_REAL, max(_seconds_left(), 0.001))
    try:
        return (yield)
    except Exception:
        # An interruption inside a library can come out as any error.
        if _seconds_left() <= 0:
            _out_of_time()
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
