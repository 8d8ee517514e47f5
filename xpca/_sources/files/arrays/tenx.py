"""Cell Ranger's folders: a Matrix Market file of genes × cells, and the lists of both."""

from collections.abc import Iterator

from xpca._sources.files.arrays.matrix_market import matrix_reader
from xpca._sources.files.arrays.single_cell import name_genes
from xpca._sources.files.arrow import text_table
from xpca._sources.files.base import FormatReader, held_labels
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.paths import joined
from xpca._sources.files.request import Request


def open_file(folder: InputFile, request: Request) -> FormatReader:
    reader = matrix_reader(_member(folder, "matrix.mtx"), request.budget, transposed=True)
    # The columns are an ID, a symbol and a kind. Cell Ranger 2 wrote no kind.
    genes = [line.split("\t") for line in _lines(_member(folder, "features.tsv", "genes.tsv"))]
    name_genes(reader, [gene[:2][-1] for gene in genes], ["".join(gene[2:3]) for gene in genes])
    barcodes = text_table(zip(_lines(_member(folder, "barcodes.tsv"))), ["barcode"])
    if len(barcodes) != reader.layout.n_rows:
        raise FileError(f"It lists {len(barcodes):,} barcodes for {reader.layout.n_rows:,} cells.")
    reader.labels = held_labels(barcodes)
    return reader


def _member(folder: InputFile, *names: str) -> InputFile:
    for name in (name + ending for name in names for ending in (".gz", "")):
        try:
            return folder.beside(joined(folder.location, name))
        except FileNotFoundError:
            continue
    raise FileError(f"It has no {names[0]}, which Cell Ranger writes beside the matrix.")


def _lines(file: InputFile) -> Iterator[str]:
    return filter(None, map(str.strip, file.lines()))
