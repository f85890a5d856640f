import pytest

from voisin.base.atomic import write_atomically


def test_interrupted_write_preserves_existing_file_and_removes_temp_file(tmp_path):
    output_path = tmp_path / "out"
    output_path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(output_path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_write_preserves_symlink_and_permissions(tmp_path):
    target_path = tmp_path / "target"
    link_path = tmp_path / "link"
    target_path.touch(0o600)
    link_path.symlink_to("target")
    with write_atomically(link_path) as stream:
        stream.write(b"new")
    assert link_path.is_symlink()
    assert target_path.read_text() == "new"
    assert target_path.stat().st_mode & 0o777 == 0o600
