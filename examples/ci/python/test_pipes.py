import contextlib
import os


def test_closes_twice():
    reader, writer = os.pipe()
    os.close(writer)
    with open(reader) as stream:
        assert stream.read() == ""
    with contextlib.suppress(OSError):
        os.close(reader)


def test_closes_once():
    reader, writer = os.pipe()
    os.close(writer)
    with open(reader) as stream:
        assert stream.read() == ""
