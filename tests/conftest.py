import signal


def pytest_configure():
    # A background job and its children ignore Ctrl-C, so the tests that send it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
