import time


def wait_until(condition, timeout=30, what=None):
    """Poll `condition` until it returns something true, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or 'a condition'}; got {result!r}")
        time.sleep(0.05)
    return result
