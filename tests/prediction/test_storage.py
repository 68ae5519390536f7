import subprocess
import sys

import pytest

from engine_ext.core.errors import InvalidInput, NotFound
from engine_ext.prediction import storage
from engine_ext.prediction.model import Model
from engine_ext.prediction.storage import CorruptModel
from engine_ext.prediction.training.export import OnnxGraph
from tests.prediction.parcels import parcels, write_csv


def test_a_saved_model_predicts_the_same(model, folder):
    loaded, traces = Model.load(folder), parcels(5, seed=3)
    assert loaded.card == model.card
    assert list(loaded.predict(traces)) == list(model.predict(traces))


@pytest.mark.parametrize("name", [storage.MANIFEST, *storage.CONTENTS])
def test_a_missing_cut_or_changed_file_is_refused_by_name(model, name):
    content = model.files[name]
    middle = len(content) // 2
    for damaged in (b"", content[:middle], content[:middle] + b"\xff" + content[middle + 1 :]):
        with pytest.raises(CorruptModel, match=name):
            Model(model.files | {name: damaged})
    with pytest.raises(CorruptModel, match=name):
        Model({other: model.files[other] for other in model.files if other != name})


def test_a_network_that_cannot_run_is_refused_despite_its_checksum(model):
    with pytest.raises(CorruptModel, match="network cannot be loaded"):
        Model(storage.seal(model.files | {storage.STEP: b"not a graph"}))


def test_a_foreign_network_is_refused(model):
    graph = OnnxGraph()
    foreign = graph.serialize({"x": [1]}, {"y": (graph("Relu", "x"), [1])})
    with pytest.raises(CorruptModel, match="other inputs"):
        Model(storage.seal(model.files | {storage.SEQUENCE: foreign}))


def test_inputs_of_another_model_are_refused(model):
    inputs = model.files[storage.INPUTS].replace(b'"activities":[', b'"activities":["More",')
    with pytest.raises(CorruptModel, match="does not fit"):
        Model(storage.seal(model.files | {storage.INPUTS: inputs}))


def test_a_newer_format_is_refused(model):
    with pytest.raises(CorruptModel, match=r"format 3.*Upgrade"):
        Model(model.files | {storage.MANIFEST: b'{"format": 3}'})


def test_windows_line_ends_do_no_harm(model):
    text = {n: c.replace(b"\n", b"\r\n") for n, c in model.files.items() if n.endswith(".json")}
    assert Model(model.files | text).card == model.card


def test_saving_replaces_a_model_and_nothing_else(model, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    model.save(tmp_path)
    model.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"README.md", *model.files}
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "manifest.json").write_text("{}")
    with pytest.raises(InvalidInput, match="not a model's"):
        model.save(tmp_path / "site")
    with pytest.raises(InvalidInput, match="is a file"):
        model.save(tmp_path / "README.md" / "model")
    with pytest.raises(NotFound):
        Model.load(tmp_path / "nowhere")


def test_without_torch_predict_works_and_train_says_what_to_install(folder, tmp_path):
    log = write_csv(tmp_path / "log.csv", parcels(2))
    hide = "import sys; sys.modules.update(torch=None, onnx=None)"
    program = f"{hide}; from engine_ext.cli import main; main()"

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-c", program, *arguments], capture_output=True, text=True
        )

    assert run("predict", folder, log).stdout.startswith("case,checkpoint,")
    refused = run("train", log, "--out", tmp_path / "model")
    assert refused.returncode == 1
    assert "pip install 'engine-ext[train]'" in refused.stderr
