"""`xpca report`, read back as a browser's parser would."""

import base64
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import xpca
from xpca._cli import main

pytest.importorskip("matplotlib")
pytest.importorskip("jinja2")

NAMES = ["<script>x</script>", '"><img src=x>', "{{ 7 * 7 }}", r"$\bad$ &amp;", "_温度", "plain"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.tables, self.figures, self.text = set(), [], {}, ""
        self._in_cell = False
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            kind, image = dict(attrs)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            texts = ElementTree.fromstring(base64.b64decode(image)).findall(".//{*}text")
            self.figures[dict(attrs)["alt"].split()[-1]] = [text.text for text in texts]
        elif tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.tables[-1][-1][-1] += data


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*arguments, model=("m.xpca",)):
    result = CliRunner().invoke(main, ["report", *model, *arguments, "-o", "page.html"])
    assert result.exit_code == 0, result.output
    return Page("page.html")


def test_page_of_named_shards():
    X = reference.decaying(400, 6)
    frame = pd.DataFrame(X, columns=NAMES)
    xpca.PCA(2).fit(frame).save("m.xpca")
    frame = frame.assign(key=[f"<b>{i}" for i in range(400)], kind=["_a", "$b$"] * 200)
    frame[:150].to_csv("1.csv", index=False)
    frame[150:].to_csv("2.csv", index=False)
    page = report("1.csv", "2.csv")

    expected = reference.Reference(X)
    variances, *ends, first, _, by_t2, by_error = page.tables
    assert_allclose([float(row[1]) for row in variances[1:]], [1, 0.5])
    order = np.argsort(-abs(expected.components[0]))
    assert [row[0] for row in first[1:]] == [NAMES[feature] for feature in order]
    assert_allclose([float(row[1]) for row in first[1:]], expected.components[0, order], rtol=1e-3)

    scores = expected.standardized @ expected.components[:2].T
    for table, keys in zip(
        ends, [-scores[:, 0], scores[:, 0], -scores[:, 1], scores[:, 1]], strict=True
    ):
        assert [row[1] for row in table[1:]] == [f"<b>{i}" for i in np.argsort(keys)[:5]]

    squares = (expected.standardized @ expected.components.T) ** 2
    statistics = np.column_stack([squares[:, :2] @ [1, 2], squares[:, 2:].sum(axis=1)])
    for table, values in zip((by_t2, by_error), statistics.T, strict=True):
        rows = np.argsort(-values)[:10]
        places = [["1.csv", str(i)] if i < 150 else ["2.csv", str(i - 150)] for i in rows]
        assert [row[:2] for row in table[1:]] == places
        assert_allclose(np.array(table)[1:, 2:4].astype(float), statistics[rows], rtol=1e-3)
        assert [row[4] for row in table[1:]] == [f"<b>{i}" for i in rows]
    flagged = re.findall(r"(\d+) of 400 rows .*? limit of ([\d.]+)", page.text)
    counts, limits = np.array(flagged, float).T
    assert counts.tolist() == (statistics > limits).sum(axis=0).tolist()

    assert not page.tags & {"script", "b", "link", "a"}
    assert list(page.figures) == ["scree", "scores", "biplot", "loadings"]
    assert {*NAMES, "kind", "_a", "$b$"} <= set(page.figures["biplot"])
    assert f"<b>{np.argmax(statistics[:, 0])}" in page.figures["scores"]
    assert f"T² over {limits[0]:.3g}: {counts[0]:.0f} rows" in page.figures["scores"]


@pytest.mark.parametrize(
    ("width", "flags", "count"), [(6, "", 6), (40, "", 12), (40, "-k 3", 3), (40, "-k all", 40)]
)
def test_data_alone_is_fitted_first(width, flags, count):
    X = reference.decaying(200, width)
    np.save("x.npy", X)
    page = report("x.npy", "--scale", *flags.split(), model=())
    assert f"keeps {count} components" in page.text
    found = [float(row[1]) for row in page.tables[0][1:]]
    assert_allclose(
        found, reference.Reference(X, scale=True).variances[: min(count, 12)], rtol=1e-3
    )
    assert sorted(path.name for path in Path().iterdir()) == ["page.html", "x.npy"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True, "whiten": True},
        {"scale": "correlation"},
        {"scale": "binomial"},
        {"scale": [1, 2, 3, 4], "center": False},
        {"feature_weight": [4, 0, 1, 2]},
    ],
    ids=str,
)
def test_correlations_are_true_under_every_scaling(options):
    X = np.random.default_rng(0).uniform(0, 1, (8, 4)) * [0.5, 1, 1.5, 2]
    np.save("x.npy", X)
    pca = xpca.PCA(2, **options).fit(X)
    pca.save("m.xpca")
    page = report("x.npy")
    for table, scores in zip(page.tables[1:3], pca.transform(X).T, strict=True):
        expected = [np.corrcoef(X[:, int(row[0][1:])], scores)[0, 1] for row in table[1:]]
        assert_allclose([float(row[2]) for row in table[1:]], expected, atol=0.0051)
    assert ("has no control limits" in page.text) == ("center" in options)


def test_label_names_a_column_of_obs():
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(scipy.sparse.csr_matrix(reference.decaying(60, 5)))
    cells.obs_names = [f"cell-{i}" for i in range(60)]
    cells.obs["type"] = pd.Categorical(["B cell", "T cell"] * 30)
    cells.write_h5ad("cells.h5ad")
    texts = report("cells.h5ad", "--label", "type", model=()).figures["scores"]
    assert {"type", "B cell", "T cell"} <= set(texts)
    assert any(text.startswith("cell-") for text in texts)


def test_a_fit_without_a_stored_covariance_gets_its_limits_from_the_data():
    np.save("x.npy", reference.decaying(300, 2100))
    assert report("x.npy", "-k", "2", "--alpha", "0.05", model=()).text.count("which 5.0% of") == 2


def test_the_text_is_the_wordiest_column_unless_one_is_named():
    X = reference.decaying(60, 3)
    frame = pd.DataFrame({"id": map(str, range(60)), "embedding": list(X)})
    frame.assign(body=[f"Line {i}\n{'word ' * 3000}" for i in range(60)]).to_parquet("t.parquet")
    highest = np.argmax(X @ reference.Reference(X).components[0])
    shown = report("t.parquet", model=()).tables[1][1][1]
    assert shown.startswith(f"Line {highest} word")
    assert len(shown) < 200
    assert report("t.parquet", "-f", "--text", "id", model=()).tables[1][1][1] == str(highest)


def test_page_without_data_says_that_the_fit_stopped_short():
    with pytest.warns(ConvergenceWarning):
        pca = xpca.PCA(5, solver="gradient", max_iter=3).fit(reference.decaying(300, 200))
    pca.save("m.xpca")
    page = report("--components", "2", "--top", "3")
    assert list(page.figures) == ["scree", "loadings", "convergence"]
    assert [len(table) for table in page.tables] == [3, 4, 4]
    assert pca.report_.shortfall in page.text


def test_large_input_is_read_in_blocks():
    X = reference.decaying(120_000, 6, dtype="float32")
    xpca.PCA(2).fit(X).save("m.xpca")
    X[100_001] += 50
    np.save("x.npy", X)
    page = report("x.npy", "--memory", "2MB", "--image-shape", "2x3")
    assert [table[1][0] for table in page.tables[-2:]] == ["100001"] * 2
    assert {"images", "reconstruction"} <= set(page.figures)
    assert "Rows in a cell" in page.figures["scores"]
    assert Path("page.html").stat().st_size < 500_000


@pytest.mark.parametrize(("X", "k"), [(np.ones((5, 3)), 3), (np.eye(4, 1), 1), (np.eye(3, 9), 1)])
def test_models_with_little_to_show(X, k):
    np.save("x.npy", X)
    xpca.PCA(k).fit(X).save("m.xpca")
    page = report("x.npy")
    assert ("scores" in page.figures) == (k > 1)
    assert ("Far from the components" in page.text) == (k < X.shape[1])
    assert not re.search(r"\b(nan|inf)\b", page.text)


def test_label_chooses_the_colours():
    frame = pd.DataFrame(reference.decaying(60, 3), columns=list("abc"))
    xpca.PCA(2).fit(frame).save("m.xpca")
    frame.assign(kind=["x", "y"] * 30, age=np.arange(60.0)).to_parquet("t.parquet")
    texts = report("t.parquet", "--label", "age").figures["scores"]
    assert "age" in texts
    assert "kind" not in texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o old.html", "--force"),
        ("-o m.xpca --force", "overwrite the input"),
        ("x.npy -o x.npy --force", "overwrite the input"),
        ("narrow.npy -o new.html", "2 features"),
        ("x.npy --label kind -o new.html", "kind|--keep"),
        ("--label kind -o new.html", "none were given"),
        ("x.npy -k 1 -o new.html", "-k is an option of a fit"),
        ("--image-shape 2x2 -o new.html", "not an image"),
        ("--image-shape big -o new.html", "28x28"),
    ],
)
def test_refusals_leave_the_files_alone(arguments, message):
    X = reference.decaying(20, 3)
    xpca.PCA(2).fit(X).save("m.xpca")
    np.save("x.npy", X)
    np.save("narrow.npy", X[:, :2])
    Path("old.html").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = CliRunner().invoke(main, ["report", "m.xpca", *arguments.split()])
    assert result.exit_code != 0
    assert re.search(message, result.output)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
