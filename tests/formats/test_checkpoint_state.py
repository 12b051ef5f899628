import shutil

import pytest

from tests.formats import samples
from zrt.formats.checkpoints.state import find_prefix, record_newest
from zrt.framework import errors


def save(prefix):
    samples.save(prefix, w=1)
    record_newest(prefix)


def test_the_list_keeps_what_exists_with_its_timestamps(tmp_path):
    for name in "ab":
        samples.save(tmp_path / name, w=1)
    lines = ['model_checkpoint_path: "b"']
    lines += [f'all_model_checkpoint_paths: "{p}"' for p in [tmp_path / "a", "gone", "b"]]
    lines += [f"all_model_checkpoint_timestamps: {time}" for time in (1, 2, 3)]
    (tmp_path / "checkpoint").write_text("\ufeff" + "\r\n".join(lines))
    save(tmp_path / "a")
    assert (tmp_path / "checkpoint").read_text().splitlines()[:-1] == [
        'model_checkpoint_path: "a"',
        'all_model_checkpoint_paths: "b"',
        'all_model_checkpoint_paths: "a"',
        "all_model_checkpoint_timestamps: 3.0",
    ]


@pytest.mark.parametrize("name", ['q"uo\\te', "données", "\udcff", "checkpoint"])
def test_any_name_comes_back(tmp_path, name):
    save(tmp_path / "first")
    save(tmp_path / name)
    assert find_prefix(tmp_path) == tmp_path / name


def test_a_copied_folder_does_not_lead_to_the_original(tmp_path):
    samples.save(tmp_path / "old" / "m", w=1)
    (tmp_path / "old" / "checkpoint").write_text(f'model_checkpoint_path: "{tmp_path}/old/m"')
    assert find_prefix(shutil.copytree(tmp_path / "old", tmp_path / "new")) == tmp_path / "new/m"


def test_a_users_own_file_is_kept_and_a_truncated_list_is_replaced(tmp_path):
    (tmp_path / "checkpoint").write_text("my notes")
    with pytest.warns(UserWarning, match="left as it is"):
        save(tmp_path / "a")
    assert (tmp_path / "checkpoint").read_text() == "my notes"
    samples.save(tmp_path / "b", w=1)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "')
    with pytest.raises(errors.InvalidArgumentError, match=r"Name one: '.*/a', '.*/b'"):
        find_prefix(tmp_path)
    save(tmp_path / "b")
    assert find_prefix(tmp_path) == tmp_path / "b"
