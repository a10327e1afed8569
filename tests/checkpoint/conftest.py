import pytest
from checkpoints import contents, run_cast

from typedcopy._checkpoint.storage import tiles


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "dst"


@pytest.fixture
def refused(tmp_path, capsys, monkeypatch):
    """Gives the sentence. Unless the cause `is_found_late`, no tile may be written."""

    def attempt(src, to="bfloat16", *options, dst=tmp_path / "dst", is_found_late=False):
        before = contents(tmp_path), sorted(tmp_path.rglob("*"))
        capsys.readouterr()
        with monkeypatch.context() as patch:
            if not is_found_late:
                patch.delattr(tiles, "write")
            assert run_cast(src, dst, to, *options) == 1
        assert (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before
        (sentence,) = capsys.readouterr().err.splitlines()
        return sentence.replace(f"{tmp_path}/", "")

    return attempt
