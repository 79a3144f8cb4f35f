import pytest

from headtail.events.errors import InputError
from headtail.events.files import whole_file


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(found.name, found.read_text()) for found in tmp_path.iterdir()] == [("out", "old")]


def test_an_input_is_not_replaced_under_any_name(tmp_path):
    (source := tmp_path / "in").write_text("precious")
    (tmp_path / "link").symlink_to(source)
    with pytest.raises(InputError, match="one of the inputs"), whole_file(tmp_path / "link", [source]):
        pass
    assert source.read_text() == "precious"


def test_a_replaced_file_keeps_its_rights_and_its_links(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    (tmp_path / "link").symlink_to(path)
    with whole_file(tmp_path / "link") as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("name", ["absent/out", "."])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name):
    with pytest.raises(InputError, match="cannot be written"), whole_file(tmp_path / name):
        pass
