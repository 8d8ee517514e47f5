"""Estimators as release 0.1.0 stored them, and what that release computed from them.

To write the archive again, run this file with that release on the path.
"""

import io
import pickle
import tempfile
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xpca

ARCHIVE = Path(__file__).parent / "model" / "data" / "released.zip"
X = np.arange(1.0, 81).reshape(20, 4) ** 2 % [7, 11, 13, 17]
NEW = X[:5] + 0.25
NAMES, NUMBERS = ["a", "b", "c", "é"], [10, 20, 30, 40]
GAPS = np.where(np.arange(80).reshape(20, 4) % 9 == 0, np.nan, X)
FAR = X + 1e4


class Subclass(xpca.PCA):
    pass


def frame(values, columns):
    return pd.DataFrame(values, columns=columns)


def kernel_pca(kernel, **settings):
    return xpca.KernelPCA(2, kernel=kernel, **settings)


# For each name: how the estimator is fitted, and rows to transform.
FITTED = {
    "plain": (lambda: xpca.PCA(2).fit(X), NEW),
    "float32": (lambda: xpca.PCA(0.8, scale=True, whiten=True).fit(X.astype("f4")), NEW),
    "svd": (lambda: xpca.PCA(2, solver="svd").fit(X, sample_weight=X[:, 0]), NEW),
    "krylov": (lambda: xpca.PCA(2, solver="krylov", random_state=3).fit(X), NEW),
    "named": (lambda: xpca.PCA(2).fit(frame(X, NAMES)), frame(NEW, NAMES)),
    "numbered": (lambda: xpca.PCA(2).fit(frame(X, NUMBERS)), frame(NEW, NUMBERS)),
    "batches": (lambda: xpca.PCA(2).partial_fit(X[:7]).partial_fit(X[7:]), NEW),
    "svd-batches": (lambda: xpca.PCA(2, solver="svd").partial_fit(X), NEW),
    "numbered-batches": (lambda: xpca.PCA(2).partial_fit(frame(X, NUMBERS)), frame(NEW, NUMBERS)),
    "merged": (
        lambda: xpca.PCA(2).fit(frame(X[:7], NUMBERS)).merge(xpca.PCA(2).fit(X[7:])),
        frame(NEW, NUMBERS),
    ),
    "imputed": (lambda: xpca.PCA(2, missing="impute").fit(GAPS), GAPS[:5]),
    "constant": (lambda: xpca.PCA(2).fit(0 * X), NEW),
    "subclass": (lambda: Subclass(2).fit(X), NEW),
    "pipeline": (
        lambda: make_pipeline(StandardScaler(), xpca.PCA(2)).set_output(transform="pandas").fit(X),
        NEW,
    ),
    "kernel-linear": (lambda: kernel_pca("linear").fit(frame(X, NAMES)), frame(NEW, NAMES)),
    "kernel-cosine": (lambda: kernel_pca("cosine").fit(frame(X, NUMBERS)), frame(NEW, NUMBERS)),
    "kernel-rbf": (lambda: kernel_pca("rbf", gamma=0.02).fit(X), NEW),
    "kernel-rbf-float32": (
        lambda: kernel_pca("rbf", gamma=0.005, eigen_solver="krylov").fit(X.astype("f4")),
        NEW,
    ),
    "kernel-narrow-rbf": (lambda: kernel_pca("rbf", gamma=0.02).fit(np.r_[X, FAR[:3]]), NEW),
    "kernel-poly": (lambda: kernel_pca("poly").fit(X), NEW),
    "kernel-far-poly": (lambda: kernel_pca("poly").fit(FAR), FAR[:5] + 0.25),
    "kernel-constant": (lambda: kernel_pca("rbf").fit(0 * X), NEW),
}
OTHERS = {
    "unfitted": lambda: xpca.PCA(3, scale=True, svd_solver="full"),
    "kernel-unfitted": lambda: kernel_pca("poly", degree=2),
    "one-row": lambda: xpca.PCA(2).partial_fit(X[:1]),
    "files": lambda: xpca.Files(["a.csv", "b.csv"], keep="id", delimiter="tab"),
    "report": lambda: xpca.PCA(2, solver="svd").fit(X).report_,
}
SAVED = [name for name in FITTED if not name.startswith(("kernel", "pipeline", "subclass"))]


def write_archive():
    with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, make in OTHERS.items():
            archive.writestr(f"{name}.pickle", pickle.dumps(make()))
        for name, (make, rows) in FITTED.items():
            archive.writestr(f"{name}.pickle", pickle.dumps(make()))
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, np.asarray(make().transform(rows)))
        with tempfile.TemporaryDirectory() as folder:
            for name in SAVED:
                FITTED[name][0]().save(Path(folder, "model"))
                archive.write(Path(folder, "model"), f"{name}.npz")
        several = [FITTED[name][0]() for name in ("plain", "merged", "kernel-rbf")]
        archive.writestr("several.protocol-0", pickle.dumps(several, protocol=0))
        joblib.dump(several, file := io.BytesIO())
        archive.writestr("several.joblib", file.getvalue())


if __name__ == "__main__":
    import released

    released.write_archive()
