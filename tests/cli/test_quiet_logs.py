import io
import sys

from composcope.util import progress as module


class Terminal(io.StringIO):
    def isatty(self):
        return True


def written(stream, monkeypatch, seconds_between_lines):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(module, "_SECONDS_BETWEEN_LINES", seconds_between_lines)
    assert [*module.progress("abc", "Counting")] == [*"abc"]
    return stream.getvalue()


def test_a_terminal_gets_a_bar_and_a_file_gets_whole_lines_now_and_then(monkeypatch):
    assert "\r" in written(Terminal(), monkeypatch, 60)
    assert written(io.StringIO(), monkeypatch, 60) == ""
    lines = written(io.StringIO(), monkeypatch, 0)
    assert "Counting: 2 of 3 after 00:00\n" in lines and "\r" not in lines
