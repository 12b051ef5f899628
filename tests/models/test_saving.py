import os
import shutil

import numpy as np
import pytest

import zrt
from tests.formats import samples
from tests.models.counter import DATA, FRESH, TRAINED, state
from zrt import errors
from zrt.formats import model_writer


@pytest.fixture
def load(cluster):
    return lambda folder=DATA / "counter", **more: zrt.load_saved_model(
        folder, cluster.target, **more
    )


def test_a_trained_model_is_saved_though_its_folder_has_gone(tmp_path, load):
    with load(shutil.copytree(DATA / "counter", tmp_path / "in")) as model:
        shutil.rmtree(tmp_path / "in")
        model.signatures["train"](x=5)
        model.save(tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]
    saved, written = DATA / "checkpoints" / "root", tmp_path / "out" / "variables" / "variables"
    ours, theirs = samples.load(written), samples.load(saved)
    assert ours.keys() == theirs.keys()
    with load(tmp_path / "out") as model:
        assert state(model) == TRAINED


@pytest.mark.parametrize("old", ["counter", "keras"])
def test_a_save_replaces_a_model_and_keeps_the_files_beside_it(tmp_path, load, old):
    folder = shutil.copytree(DATA / old, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    with load() as model:
        model.signatures["train"](x=5)
        model.save(folder)
    assert os.listdir(tmp_path) == ["model"]
    assert sorted(os.listdir(folder)) == ["assets", "notes.txt", "saved_model.pb", "variables"]
    with load(folder) as model:
        assert state(model) == TRAINED


def test_a_failed_save_leaves_the_old_model(tmp_path, load, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    folder = shutil.copytree(DATA / "keras", tmp_path / "model")
    monkeypatch.setattr(model_writer, "write_checkpoint", fill_the_disk)
    with load() as model:
        with pytest.raises(errors.ResourceExhaustedError, match="No space"):
            model.save(folder)
        with pytest.raises(errors.AlreadyExistsError, match="'model', and no SavedModel"):
            model.save(tmp_path)
    assert os.listdir(tmp_path) == ["model"]
    assert (folder / "saved_model.pb").read_bytes() == (DATA / "keras/saved_model.pb").read_bytes()


def test_a_save_keeps_the_variables_of_graphs_with_other_tags(tmp_path, load):
    samples.write_saved_model(tmp_path / "in")
    samples.save(tmp_path / "in/variables/variables", w=np.float32(3), momentum=np.float32(8))
    with load(tmp_path / "in") as model:
        model.signatures["grow"](by=1)
        model.save(tmp_path / "out")
    assert samples.load(tmp_path / "out/variables/variables") == {"w": 4, "momentum": 8}


@pytest.mark.parametrize("name", ["root", "nested"])
def test_restore_finds_the_model_in_a_checkpoint(load, name):
    with load() as model:
        model.restore(DATA / "checkpoints" / name)
        assert state(model) == TRAINED
        model.restore(DATA / "counter")
        assert state(model) == FRESH


def test_a_keras_export_is_restored_from_its_models_checkpoint(load):
    with load(DATA / "keras") as model:
        model.restore(DATA / "checkpoints" / "keras")
        assert model.signatures["serve"](x=[[1, 1]])["output_0"].tolist() == [[28, 28]]


def test_a_checkpoint_that_does_not_fit_changes_nothing(load):
    with load() as model:
        with pytest.raises(errors.InvalidArgumentError, match="'average/seen', 'net/seen'"):
            model.restore(DATA / "checkpoints" / "twice")
        with pytest.raises(errors.NotFoundError, match="no value for the model's 'seen', 'w'"):
            model.restore(DATA / "checkpoints" / "keras")
        assert state(model) == FRESH
