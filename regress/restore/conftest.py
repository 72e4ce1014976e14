"""Each module gets a server of its own, and archives of the samples."""

import functools
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.store import Store
from restore_samples import MATES, SAMPLE, Sample
from restoring import Server, dump, new_server


@pytest.fixture(scope="module")
def server(store: Store) -> Iterator[Server]:
    with new_server(store) as made:
        yield made


@pytest.fixture(scope="module")
def sample(server: Server) -> Sample:
    """Archives of SAMPLE, by pg_dump's options."""
    server.psql("CREATE DATABASE sample")
    server.psql(SAMPLE, "sample")

    @functools.cache
    def archive(*options: str, offsets: bool = True) -> Path:
        return dump(server.cluster, "sample", server.path(), *options, offsets=offsets)

    return archive


@pytest.fixture(scope="module")
def mates(server: Server) -> Path:
    return server.archive_of(MATES)


@pytest.fixture(scope="module")
def oldest(store: Store) -> Iterator[Cluster]:
    """SAMPLE on a server that every pg_dump from 14 on can read."""
    with new_server(store, major=14) as made:
        made.psql(SAMPLE)
        yield made.cluster
