"""The examples run, show what they claim to, and draw the pictures that the docs use."""

import re
import runpy
from pathlib import Path

import backends
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example by name, and gives its variables."""
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)

    def run(name):
        variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        (picture,) = tmp_path.iterdir()
        assert plt.imread(picture).shape == plt.imread(ROOT / "docs/images" / picture.name).shape
        return variables

    yield run
    plt.close("all")


def test_by_hand(run):
    found = run("by_hand")
    assert_allclose(found["score_covariance"], [[40 / 3, 0], [0, 0]], atol=1e-12)
    assert len(found["results"]) == 3
    for variance, axis, scores, rebuilt in found["results"].values():
        assert_allclose(variance, [40 / 3])
        assert_allclose(axis, [0.5**0.5] * 2)
        assert_allclose(scores, 2**0.5 * np.array([-3, -1, 1, 3]))
        assert_allclose(rebuilt, [[1, 2], [3, 4], [5, 6], [7, 8]])


def test_gradient_ascent(run):
    found = run("gradient_ascent")
    assert_allclose(found["exact"], found["numerical"])
    assert np.all(np.diff(found["heights"]) > 0)
    assert_allclose([found["first"], found["second"]], [[0.78, 0.63], [-0.63, 0.78]], atol=0.02)


def test_standardise_wine(run):
    found = run("standardise_wine")
    shares = [found["models"][scale].explained_variance_ratio_[0] for scale in (False, True)]
    assert_allclose(shares, [0.998, 0.362], atol=5e-4)
    assert found["accuracies"][False] < 0.75 < 0.95 < found["accuracies"][True]


def test_digits(run):
    found = run("digits")
    assert found["pca"].n_components_ == 29
    assert min(found["accuracies"].values()) > 0.97
    assert found["embedding"].shape == (600, 2)


def test_circles(run):
    accuracies = run("circles")["accuracies"]
    assert accuracies["PCA"] < 0.7
    assert accuracies["Kernel PCA"] == 1


def test_denoising(run):
    found = run("denoising")
    assert found["after"] < 0.75 * found["before"]


def test_image_compression(run):
    pytest.importorskip("skimage")
    found = run("image_compression")
    patches = found["patches"].astype(float)
    squares = np.linalg.svd(patches - patches.mean(axis=0), compute_uv=False) ** 2
    for k in (16, 4, 1):
        best = 10 * np.log10(255**2 * patches.size / squares[k:].sum())
        assert found["peak_ratios"][k] == pytest.approx(best)


def test_eigenfaces(run):
    pytest.importorskip("skimage")
    assert run("eigenfaces")["recognised"] == 100


def test_gpt2_embeddings_on_a_stand_in_table(tmp_path, monkeypatch, capsys):
    """The real table is a large download, which the benchmarks make."""
    table = reference.decaying(900, 80, dtype="float32")
    path = tmp_path / "model.safetensors"
    pytest.importorskip("safetensors.numpy").save_file({"wte.weight": table}, path)
    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", lambda *_: path)
    runpy.run_path(str(ROOT / "examples/gpt2_embeddings.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert float(re.search(r"xpca: .* variance error (\S+),", printed)[1]) < 1e-4
    assert "Scores (900, 50)" in printed


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "shape"), [("sentence_embeddings", (1000, 384)), ("gpt2_activations", (2048, 768))]
)
def test_a_models_outputs_are_reduced_in_one_pass(monkeypatch, name, shape, device):
    """Downloads the model on first use."""
    pytest.importorskip("transformers")
    if device == "cuda":
        backends.load("cupy")
    monkeypatch.setattr("sys.argv", [name, f"--rows={shape[0]}", f"--device={device}"])
    found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    X, pca = found["X"], found["pca"]
    assert (X.shape, X.dtype) == (shape, "float32")
    assert pca.report_.passes == 1
    assert pca.report_.device.startswith(device)
    exact = reference.assert_contract(pca, X, scores=False)
    reference.assert_scores(pca, found["scores"], exact)
