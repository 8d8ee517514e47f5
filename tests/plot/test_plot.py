"""What the plots draw, read back from their artists and held against the reference."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import xpca

matplotlib = pytest.importorskip("matplotlib")
from matplotlib.figure import Figure  # noqa: E402

from xpca import plot  # noqa: E402

X = reference.decaying(90, 6)
EXPECTED = reference.Reference(X)
SCORES = EXPECTED.standardized @ EXPECTED.components.T
LOADINGS = EXPECTED.components.T * np.sqrt(EXPECTED.variances)
SHARES = EXPECTED.variances / EXPECTED.total_variance
REBUILT = EXPECTED.mean + SCORES[:, :3] @ EXPECTED.components[:3]
TAB10 = np.array(matplotlib.colormaps["tab10"].colors)


def new_axes():
    return Figure(layout="constrained").subplots()


@pytest.fixture
def ax():
    return new_axes()


@pytest.fixture(scope="module")
def pca():
    return xpca.PCA(3).fit(X)


def points(ax):
    return np.asarray(ax.collections[0].get_offsets())


def colours_in_row_order(ax):
    ranks = np.argsort(np.argsort(SCORES[:, 0]))
    return ax.collections[0].get_facecolors()[np.argsort(points(ax)[:, 0]), :3][ranks]


def arrows(ax):
    """Start and tip of each."""
    return np.array([(text.xyann, text.xy) for text in ax.texts if not text.get_text()])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def svg(ax):
    image = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(image, format="svg")
    return image.getvalue()


def every_plot(pca, data, labels=None):
    shape = (1, pca.n_features_in_)
    return [
        partial(plot.scree, pca),
        partial(plot.convergence, pca),
        partial(plot.loadings, pca, [0, 1]),
        partial(plot.images, pca, shape),
        partial(plot.scores, pca, data, labels),
        partial(plot.scores, pca, data, labels, density=True),
        partial(plot.biplot, pca, data, labels),
        partial(plot.scores, pca, data, text=range(data.shape[0]), limits=(1, 1)),
        partial(plot.ends, pca, data, range(data.shape[0])),
        partial(plot.axes, pca, data),
        partial(plot.reconstruction, pca, data),
        partial(plot.reconstruction, pca, data, shape),
    ]


def assert_draws_the_rows(pca, data):
    close = partial(assert_allclose, atol=1e-3)
    close(points(plot.scores(pca, data, components=(2, 0), ax=new_axes())), SCORES[:, [2, 0]])
    close(points(plot.axes(pca, data, features=(4, 1), ax=new_axes())), X[:, [4, 1]])
    curves = plot.reconstruction(pca, data, count=2, ax=new_axes()).lines
    close([line.get_ydata() for line in curves], [*X[:2], *REBUILT[:2]])


def test_every_backend(backend, ax):
    data = backend.asarray(X)
    pca = xpca.PCA(3).fit(data)
    assert_draws_the_rows(pca, data)
    assert legend(plot.scores(pca, data, backend.asarray(np.arange(90) % 2), ax=ax)) == ["0", "1"]


@pytest.mark.parametrize("kind", ["list", "csr", "csc", "dask", "shards"])
def test_every_source(pca, kind, tmp_path):
    for index, part in enumerate(np.split(X, [1, 40])):
        np.save(tmp_path / f"{index}.npy", part)
    data = {
        "list": X.tolist,
        "csr": lambda: scipy.sparse.csr_array(X),
        "csc": lambda: scipy.sparse.csc_matrix(X),
        "dask": lambda: pytest.importorskip("dask.array").from_array(X, chunks=(25, 4)),
        "shards": lambda: str(tmp_path / "*.npy"),
    }[kind]()
    assert_draws_the_rows(pca, data)
    ax = plot.scores(pca, data, np.arange(90) % 7, ax=new_axes())
    assert_allclose(colours_in_row_order(ax), TAB10[np.arange(90) % 7])


def test_plots_return_their_axes_and_open_a_figure_without(pca):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    for draw in every_plot(pca, X):
        given = new_axes()
        assert draw(ax=given) is given
        assert not plt.get_fignums()
        assert draw().figure is plt.gcf()
        plt.close()


def test_scree_shows_kept_and_dropped_components(pca, ax):
    plot.scree(pca, ax=ax)
    assert_allclose([bar.get_height() for bar in ax.patches], SHARES)
    assert len({bar.get_facecolor() for bar in ax.patches[2:4]}) == 2
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), np.cumsum(SHARES))
    assert ax.get_title() == f"k = 3 keeps {SHARES[:3].sum():.1%} of the variance"


def test_scree_of_many_components(ax):
    wide = reference.decaying(150, 3000)
    plot.scree(xpca.PCA(120).fit(wide), ax=ax)
    shares = 1 / np.arange(1, 150)
    assert_allclose(ax.patches[1].get_data().values, shares[:120] / shares.sum())


@pytest.mark.parametrize("scale", [False, True])
def test_convergence_climbs_to_the_kept_share(solver, scale, ax):
    data = reference.decaying(300, 120) * 1e6
    expected = reference.Reference(data, scale=scale)
    plot.convergence(xpca.PCA(2, solver=solver, scale=scale).fit(data), ax=ax)
    climb = ax.lines[0].get_ydata()
    assert climb[-1] == pytest.approx(expected.variances[:2].sum() / expected.total_variance)
    assert (len(climb) > 1) == (solver in ("krylov", "gradient"))


def test_loadings_are_ranked_by_size(pca, ax):
    plot.loadings(pca, 1, top=4, names=list("abcdef"), ax=ax)
    order = np.argsort(-abs(LOADINGS[:, 1]))[:4]
    assert_allclose([bar.get_width() for bar in ax.patches], LOADINGS[order, 1])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["abcdef"[i] for i in order]
    assert ax.get_xlabel() == f"Loading on PC2 ({SHARES[1]:.1%})"


def test_biplot_ties_each_name_to_its_arrow(pca, ax):
    plot.biplot(pca, X, names=list("abcdef"), ax=ax)
    factor = float(ax.get_title().split("× ")[1].split(",")[0])
    named = {text.get_text(): text for text in ax.texts if text.get_text()}
    assert_allclose([named[name].xy for name in "abcdef"], factor * LOADINGS[:, :2])
    assert {tuple(tip) for _, tip in arrows(ax)} == {tuple(text.xy) for text in named.values()}
    assert (ax.get_xlabel(), ax.get_ylabel()) == tuple(
        f"PC{i + 1} ({SHARES[i]:.1%})" for i in (0, 1)
    )


def test_biplot_names_of_equal_features_do_not_overlap(ax):
    data = np.repeat(X[:, :2], 6, axis=1)
    plot.biplot(xpca.PCA(2).fit(data), data, top=12, ax=ax).figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts if text.get_text()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12


@pytest.mark.parametrize("scale", [False, True])
def test_axes_are_as_long_as_the_deviations(scale, ax):
    data = X[:, :2] * [1, 5] + 100
    expected = reference.Reference(data, scale=scale)
    plot.axes(xpca.PCA(scale=scale).fit(data), data, ax=ax)
    starts, tips = arrows(ax).swapaxes(0, 1)
    assert_allclose(points(ax), expected.standardized if scale else data)
    assert_allclose(starts, [points(ax).mean(axis=0)] * 2, atol=1e-12)
    assert_allclose(tips - starts, expected.components * np.sqrt(expected.variances)[:, None])
    assert ax.get_aspect() == 1


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_plots_follow_the_preparation(form):
    counts, weights = np.exp(X - X.min()) - 1, np.array([4, 0, 1, 1, 9, 1])
    logs, kept = np.log1p(counts), weights > 0
    counts[:, 1] = np.nan
    pca = xpca.PCA(5, preprocess="log1p", feature_weight=weights).fit(form(counts))
    drawn = points(plot.axes(pca, form(counts), features=(4, 0), ax=new_axes()))
    assert_allclose(drawn, (logs - logs.mean(axis=0))[:, [4, 0]] * [3, 2], atol=1e-12)
    for curve in plot.reconstruction(pca, form(counts), ax=new_axes()).lines:
        assert_allclose(curve.get_ydata(), np.where(kept, logs[0], np.nan))
    for draw in every_plot(pca, form(counts)):
        draw(ax=new_axes())
    with pytest.raises(ValueError, match="leaves out 'x1'"):
        plot.axes(pca, form(counts), features=(0, 1), ax=new_axes())


def test_images_hold_the_components(pca, ax):
    drawn = [image.get_array() for image in plot.images(pca, (2, 3), ax=ax).images]
    axes = EXPECTED.components[:3]
    expected = 0.5 + axes / abs(axes).max(axis=1, keepdims=True) / 2
    assert_allclose(drawn, expected.reshape(3, 2, 3), atol=1e-12)


def test_reconstructed_images_share_one_scale(pca, ax):
    images = plot.reconstruction(pca, X, (1, 2, 3), count=4, ax=ax).images
    drawn = np.ravel([image.get_array() for image in images])
    rows, unclipped = np.ravel([X[:4], REBUILT[:4]]), (drawn > 0) & (drawn < 1)
    assert unclipped.mean() > 0.9
    assert np.corrcoef(drawn[unclipped], rows[unclipped])[0, 1] == pytest.approx(1)


def test_reconstruction_stops_reading(pca, ax):
    data = np.tile(X, (2000, 1))
    data[-1] = np.nan
    plot.reconstruction(xpca.PCA(3, memory="1MB").fit(X), data, ax=ax)
    assert_allclose(ax.lines[1].get_ydata(), REBUILT[0])


def test_density_counts_every_row(ax):
    data = np.random.default_rng(0).normal(size=(200_000, 2)) * [3, 1]
    pca = xpca.PCA(memory="4MB").fit(data)
    plot.scores(pca, data, ax=ax)
    (image,) = ax.images
    counts, span = image.get_array().filled(0), np.reshape(image.get_extent(), (2, 2))
    assert counts.sum() == len(data)
    assert_array_equal(counts.T, np.histogram2d(*pca.transform(data).T, len(counts), span)[0])


def test_a_far_row_does_not_flatten_the_density(pca, ax):
    data = np.vstack([np.tile(X, (600, 1)), np.full(6, 1e9)])
    plot.scores(pca, data, ax=ax)
    assert np.ptp(ax.get_xlim()) < 3 * np.ptp(SCORES[:, 0])
    assert ax.texts[0].get_text() == "Outside the view: 1 of 54,001 rows"
    assert len(points(plot.scores(pca, data, density=False, ax=new_axes()))) == 54_001


def test_density_keeps_the_colours_of_classes(pca, ax):
    plot.scores(pca, np.tile(X, (600, 1)), np.tile(SCORES[:, 0] > 0, 600), ax=ax)
    cells = ax.images[0].get_array()
    left, right = (part[part[..., 3] > 0][:, :3] for part in (cells[:, :60], cells[:, -60:]))
    assert_allclose([left.mean(axis=0), right.mean(axis=0)], TAB10[:2])
    assert legend(ax) == ["False", "True"]


def test_numbers_get_a_colour_scale(pca, ax):
    values = np.linspace(-5, 5, 90)
    values[7] = np.nan
    drawn = colours_in_row_order(plot.scores(pca, X, values, ax=ax))
    expected = matplotlib.colormaps["viridis"]((values + 5) / 10)[:, :3]
    assert_allclose(np.delete(drawn, 7, axis=0), np.delete(expected, 7, axis=0))
    assert np.ptp(drawn[7]) == 0
    assert ax.figure.axes[1].get_ylim() == (-5, 5)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["b", None, "a"] * 30, ["a", "b", "(other)"]),
        (["b", np.nan, "a"] * 30, ["a", "b", "(other)"]),
        (pd.Series(["b", np.nan, "a"] * 30, range(90, 0, -1), "category"), ["a", "b", "(other)"]),
        ([10, 9, 200] * 30, ["9", "10", "200"]),
        ([None] * 90, ["(other)"]),
        (
            ["z"] * 60 + [f"a{i:02}" for i in range(30)],
            [*map("a{:02}".format, range(19)), "z", "(other)"],
        ),
    ],
)
def test_legend_of_classes(pca, labels, names, ax):
    assert legend(plot.scores(pca, X, labels, ax=ax)) == names


def test_labels_from_a_column_of_a_file(tmp_path, ax):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame.assign(kind=["x", "y"] * 45).iloc[:, ::-1].to_csv(tmp_path / "t.csv", index=False)
    pca = xpca.PCA(2).fit(frame)
    plot.scores(pca, tmp_path / "t.csv", "kind", ax=ax)
    assert_allclose(colours_in_row_order(ax), TAB10[[0, 1] * 45])
    assert ax.get_legend().get_title().get_text() == "kind"
    with pytest.raises(ValueError, match="sort"):
        plot.scores(pca, tmp_path / "t.csv", "sort", ax=ax)


@pytest.mark.parametrize("draw", [plot.scores, plot.biplot])
@pytest.mark.parametrize("whiten", [False, True])
def test_the_farthest_points_are_named(draw, whiten, ax):
    pca = xpca.PCA(3, whiten=whiten).fit(X)
    draw(pca, X, text=[f"row {i}" for i in range(90)], named=4, ax=ax)
    standard = SCORES[:, :2] / np.sqrt(EXPECTED.variances[:2])
    farthest = np.argsort(-np.linalg.norm(standard, axis=1))[:4]
    named = {text.get_text(): text.xy for text in ax.texts if text.get_text().startswith("row")}
    assert list(named) == [f"row {i}" for i in farthest]
    assert_allclose(list(named.values()), (standard if whiten else SCORES)[farthest, :2])


def test_names_of_equal_points_do_not_overlap(pca, ax):
    plot.scores(pca, np.tile(X, (3, 1)), text=np.arange(270), named=3, ax=ax)
    ax.figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1]


@pytest.mark.parametrize("density", [False, True])
def test_rows_over_a_limit_get_a_ring(pca, density, ax):
    t2 = (SCORES[:, :3] ** 2 / EXPECTED.variances[:3]).sum(axis=1)
    errors = ((X - REBUILT) ** 2).sum(axis=1)
    plot.scores(pca, X, np.arange(90) % 2, limits=(6, 1.2), density=density, ax=ax)
    for line, values, limit in zip(ax.lines, (t2, errors), (6, 1.2), strict=True):
        over = np.argsort(-values)[: np.count_nonzero(values > limit)]
        assert_allclose(line.get_xydata(), SCORES[over, :2])
        assert f"over {limit}: {len(over)} rows" in svg(ax)
    assert legend(ax) == ["0", "1"]


def test_rings_are_counted_in_full_but_drawn_only_for_the_farthest(ax):
    pca = xpca.PCA(3, memory="1MB").fit(X)
    plot.scores(pca, np.tile(X, (600, 1)), limits=(0, None), ax=ax)
    assert len(ax.lines[0].get_xydata()) == 500
    assert "54,000 rows, the farthest 500 marked" in svg(ax)


def test_ends_show_the_text_of_the_highest_and_lowest_rows(pca, tmp_path):
    words = [f"$row {i}$" for i in range(90)]
    frame = pd.DataFrame({"embedding": list(X), "words": words})
    frame[:50].to_parquet(tmp_path / "1.parquet")
    frame[50:].to_parquet(tmp_path / "2.parquet")
    rows = np.argsort(-SCORES[:, 1])[[0, 1, 2, -3, -2, -1]]
    for data, text in ((X, words), (tmp_path / "*.parquet", "words")):
        ax = plot.ends(pca, data, text, 1, top=3, ax=new_axes())
        assert [tick.get_text() for tick in ax.get_yticklabels()] == [words[i] for i in rows]
        assert_allclose([bar.get_width() for bar in ax.patches], SCORES[rows, 1])
        assert f">{words[rows[0]]}</text>" in svg(ax)


def test_names_stay_text():
    names = [r"$\nonsense$", "_hidden", "$5 to $6", "line\nbreak\0"]
    shown = [*names[:3], r"line\nbreak\x00"]
    frame = pd.DataFrame(X[:, :4], columns=names)
    pca = xpca.PCA(2).fit(frame)
    for draw, expected in [
        (partial(plot.scores, pca, frame, np.resize(names[:3], 90)), shown[:3]),
        (partial(plot.loadings, pca), shown),
        (partial(plot.biplot, pca, frame), shown),
        (partial(plot.reconstruction, pca, frame), shown),
        (partial(plot.axes, pca, frame, features=[names[0], names[2]]), shown[::2]),
    ]:
        image = svg(draw(ax=new_axes()))
        assert [name for name in expected if f">{name}</text>" not in image] == []


def test_long_names_are_cut_but_stay_distinct(pca, ax):
    names = [f"{'start_' * 9}{letter}{'_end' * 9}" for letter in "ABCDEF"]
    ticks = [tick.get_text() for tick in plot.loadings(pca, names=names, ax=ax).get_yticklabels()]
    assert len(set(ticks)) == 6
    assert max(map(len, ticks)) <= 32


@pytest.mark.parametrize("kind", ["constant", "gaps"])
def test_awkward_data_draws(kind):
    data = np.ones((9, 3)) if kind == "constant" else np.where(np.eye(90, 6), np.nan, X)
    pca = xpca.PCA(2, missing="impute" if kind == "gaps" else "error").fit(data)
    for draw in every_plot(pca, data, np.arange(len(data))):
        ax = draw(ax=new_axes())
        ax.figure.draw_without_rendering()
        assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pca: plot.scores(pca, X, components=(0, 3)), "no component 3"),
        (lambda pca: plot.scores(pca, X, components=(0,)), "2 indices"),
        (lambda pca: plot.scores(pca, X[:, :5]), "5 features"),
        (lambda pca: plot.axes(pca, X[:, :5]), "5 features"),
        (lambda pca: plot.reconstruction(pca, X[:, :5]), "5 features"),
        (lambda pca: plot.scores(pca, X * np.nan), "NaN"),
        (lambda pca: plot.axes(pca, np.where(np.eye(90, 6), np.nan, X)), "NaN"),
        (lambda pca: plot.scores(pca, X, [1, 2]), "one label for each row"),
        (lambda pca: plot.scores(pca, X, np.ones(91)), "91 labels for 90 rows"),
        (lambda pca: plot.scores(pca, X, "kind"), "not a path"),
        (lambda pca: plot.axes(pca, X, features=["x0", "mass"]), "no feature 'mass'"),
        (lambda pca: plot.loadings(pca, names=["a"]), "1 names for 6"),
        (lambda pca: plot.loadings(pca, top=0), "top must be"),
        (lambda pca: plot.scores(pca, X, limits=0.01), "as control_limits returns"),
        (lambda pca: plot.ends(pca, X, ["a"] * 91), "91 labels for 90 rows"),
        (lambda pca: plot.images(pca), "Pass shape"),
    ],
)
def test_bad_arguments_name_their_cause(pca, call, message):
    with pytest.raises(ValueError, match=message):
        call(pca)


def test_the_model_comes_first_and_fitted():
    with pytest.raises(TypeError, match="fitted xpca"):
        plot.scree(X)
    with pytest.raises(NotFittedError):
        plot.scree(xpca.PCA())
