"""A store that stops answering has not damaged anything."""

import errno

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

import plap
from datasets_on_disk import generated
from plap import DamagedShards, PlapError


class ConnectionLost(Exception):
    """As botocore's, which is not an OSError."""


FAULTS = pytest.mark.parametrize(
    "fault", [ConnectionLost("no route"), OSError(errno.EBUSY, "Reduce your request rate")]
)


@pytest.fixture
def url(tmp_path):
    yield f"memory://{tmp_path.name}/set"
    fsspec.filesystem("memory").store.clear()


def fail(monkeypatch, fault, *methods):
    def broken(*arguments, **options):
        raise fault

    for owner, name in methods:
        monkeypatch.setattr(owner, name, broken, raising=False)


@FAULTS
@pytest.mark.parametrize("layout", ["parquet", "coco"])
def test_a_fault_while_reading(monkeypatch, url, layout, fault):
    shards = generated("demo", None, limit=2, format=layout, out=url)
    shards[0]
    fail(monkeypatch, fault, (MemoryFile, "read"), (MemoryFileSystem, "cat_file"))
    for read in (lambda: shards[1], lambda: list(shards), lambda: plap.verify(shards)):
        with pytest.raises(PlapError, match="Cannot reach") as caught:
            read()
        assert not isinstance(caught.value, DamagedShards)


@FAULTS
def test_a_fault_while_writing_resumes(monkeypatch, url, fault):
    with monkeypatch.context() as patch, pytest.raises(PlapError, match="Cannot reach"):
        fail(patch, fault, (MemoryFile, "write"))
        generated("demo", None, limit=2, out=url)
    assert len(generated("demo", None, limit=2, out=url)) == 2
