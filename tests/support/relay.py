"""Runs tests in a second pytest, one at a time, and reports them as if they had run here."""

import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe

import pytest


class Relay:
    """The parent's end. Among the tests that `arguments` collect must be each that `run` gets."""

    def __init__(self, *arguments):
        self.output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.pipe, theirs = Pipe()
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno()), *arguments],
                pass_fds=[theirs.fileno()],
                stdout=self.output,
                stderr=subprocess.STDOUT,
            )
        self.fatal_test = None

    def run(self, item):
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._reports(item):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def close(self):
        self.pipe.close()
        self.child.wait()
        self.output.close()

    def _reports(self, item):
        if self.fatal_test:
            yield _failure(item, "setup", f"not run: its process died in {self.fatal_test}")
            return
        try:
            self.pipe.send(item.nodeid)
            for data in iter(self.pipe.recv, None):
                yield item.ihook.pytest_report_from_serializable(config=item.config, data=data)
        except (EOFError, ConnectionError):
            self.fatal_test, status = item.nodeid, self.child.wait()
            self.output.seek(0)
            text = f"its process died with status {status}\n{self.output.read()}"
            yield _failure(item, "call", text)


def _failure(item, when, text):
    return pytest.TestReport(item.nodeid, item.location, {}, "failed", text, when)


class _Server:
    """The child's end, as a plugin. It answers a node id with that test's reports, then None."""

    def __init__(self, pipe):
        self.pipe = pipe

    def pytest_runtestloop(self, session):
        self.config, items = session.config, {item.nodeid: item for item in session.items}
        while True:
            try:
                item = items[self.pipe.recv()]
            except EOFError:
                return True
            # The next test is not known yet, so only the session's fixtures are kept for it.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
            self.pipe.send(None)

    def pytest_runtest_logreport(self, report):
        config = self.config
        self.pipe.send(config.hook.pytest_report_to_serializable(config=config, report=report))


if __name__ == "__main__":
    descriptor, *arguments = sys.argv[1:]
    # If pytest captured the descriptors, what C++ prints before it aborts would be lost.
    options = ["-qq", "-m", "", "--capture=sys", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*options, *arguments], [_Server(Connection(int(descriptor)))]))
