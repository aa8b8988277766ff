import contextlib
import logging

import pytest
from servers import PATIENCE, Servers

import quorate


@pytest.fixture(scope="session")
def three(tmp_path_factory):
    servers = Servers(tmp_path_factory.mktemp("servers"))
    yield servers
    servers.stop()


@pytest.fixture
def servers(three):
    three.heal()
    return three


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def opener(start, servers, closing):
    def open_handle(seeds=None, **options):
        return closing(start(seeds or servers.addresses.values(), **{"timeout": PATIENCE, "lease": PATIENCE} | options))

    return open_handle


@pytest.fixture
def connect(servers, closing):
    return opener(quorate.connect, servers, closing)


@pytest.fixture
def join(servers, closing):
    return opener(quorate.join, servers, closing)


@pytest.fixture
def client(join):
    return join(name="tester")


@pytest.fixture
def key(request):
    """A key, prefix or lock name that no other test uses."""
    return f"{request.node.name}/"


@pytest.fixture(autouse=True)
def quiet_background(caplog):
    """An exception on the background thread is only logged."""
    yield
    assert not [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
