"""The rows of a dataset's tables, each with its image, its labels and its split."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unitrain.data.images.name_lists import has_only_names
from unitrain.data.images.table.columns import Columns, find_columns, read_table
from unitrain.data.images.table.finder import ImageFinder, split_of_path
from unitrain.data.images.table.labels import cell_of, label_reader
from unitrain.data.ledger import TEST_REASON
from unitrain.data.listing import subfolders, visible_entries
from unitrain.data.root import DataRoot
from unitrain.data.split_names import Split, parse_split, split_of
from unitrain.data.tables.columns import keys_of
from unitrain.data.tables.records import TABLE_SUFFIXES, Complain, Record, RecordError
from unitrain.errors import DataError

_NO_LABELS = "it has no labels"


class Row(NamedTuple):
    place: str
    """Its file and line."""
    image: str
    """Relative to the folder of the images."""
    labels: list[str]


class Rows(NamedTuple):
    train: list[Row]
    val: list[Row]
    folder: Path
    classes: tuple[str, ...] | None
    """In the table's own order, if it has one."""


def read_rows(root: DataRoot, known: Collection[str], complain: Complain) -> Rows:
    """`known` are a trained model's classes."""
    config = root.config
    tables, columns = _read_tables(root, complain)
    folder = root.path / (config.image_folder or "")
    if not folder.is_dir():
        raise DataError(f"data.image_folder is {folder}, which is no folder.", "Check the path.")
    finder = ImageFinder(folder, beside_table=not config.image_folder)
    every = [record for _, records in tables for record in records]
    labelled = [x for x in every if any(cell_of(x, key) for key in columns.labels)]
    if not labelled:
        cause = f"{every[0].path} has no labels in {', '.join(columns.labels)}."
        raise DataError(cause, "Fill them in, or set data.label_column.")
    reader = label_reader(labelled if columns.split else every, columns.labels, config, known)
    named = {records[0].path: _split_of_table(records[0].path, root) for _, records in tables}
    splits: dict[Split, list[Row]] = {"train": [], "val": [], "test": []}
    for of_table, record in ((split, record) for split, records in tables for record in records):
        try:
            own = columns.split.of(record) if columns.split else None
            name = record.text(record.fields.get(columns.image), columns.image).strip()
            image = finder.find(record, name, own or named[record.path])
            split = own or of_table or split_of_path(image)
            is_blank = split == "test" and not any(cell_of(record, x) for x in columns.labels)
            row = Row(record.name, image, [] if is_blank else reader.read(record))
            splits["train" if split in (None, "trainval") else split].append(row)
        except RecordError as error:
            complain(error)
    val, test = splits["val"], splits["test"]
    if not val and any(row.labels for row in test):
        val, test = test, []
    root.leave_out((folder / row.image for row in test), TEST_REASON, expected=True)
    if val and not root.chosen.val:
        rows = "val" if splits["val"] else "test"
        whole = root.shown(root.chosen.train)
        root.sources |= {
            "train": f"the train rows of {whole}",
            "val": f"the {rows} rows of {whole}",
        }
    tests = (each for each in subfolders(root.path) if split_of(each.name) == "test")
    root.leave_out(() if root.file else tests, TEST_REASON, expected=True)
    root.leave_out([root.path], "no row that is read names it")
    return Rows(splits["train"], val, folder, reader.classes)


def _read_tables(
    root: DataRoot, complain: Complain
) -> tuple[list[tuple[Split | None, list[Record]]], Columns]:
    """Return each table's records under its split, which is None if only its rows can say."""
    train, val = root.choose(() if root.file else _with_labels(list(_candidates(root)), root))
    if not train and not val:
        raise DataError(
            f"{root.given} has no table: no CSV, TSV or JSON file.",
            "Point data.root at the folder with table and images, or name it as data.train=.",
        )
    tables: list[tuple[Split | None, list[Record]]] = []
    columns = None
    for path in (*train, *val):
        if path.is_dir():
            remedy = "Name a table there. The folder of the images is data.image_folder."
            raise DataError(f"data.train or data.val names the folder {path}.", remedy)
        split = _split_of_table(path, root)
        if not (records := read_table(path, root.config, complain)):
            raise DataError(f"{path} has no rows.", "Give it a header, and a row for each image.")
        columns = columns or find_columns(records, root.config)
        if path in val and tables and not root.config.val and not _has_labels(records, columns):
            root.leave_out([path], _NO_LABELS, expected=split == "test")
            val.remove(path)
            continue
        keys = keys_of(records)
        if absent := [key for key in (columns.image, *columns.labels) if key not in keys]:
            raise DataError(
                f"{path} has no column {absent[0]}.", "Give all tables the same columns."
            )
        root.use([path])
        is_train = split == "train" or root.config.train or root.config.val
        tables.append(("val" if path in val else "train" if is_train else None, records))
    assert columns is not None
    return tables, columns


def _candidates(root: DataRoot) -> Iterator[Path]:
    """JSON and text files are often something else, so they count only if named for a split."""
    folders = [root.path, *subfolders(root.path)]
    for path in (Path(entry) for folder in folders for entry in visible_entries(folder)):
        suffix = path.suffix.lower()
        if suffix not in (*TABLE_SUFFIXES, ".txt") or not path.is_file():
            continue
        if "submission" in path.stem.lower():
            root.leave_out([path], _NO_LABELS, expected=True)
        elif suffix in (".csv", ".tsv", ".jsonl") or split_of(path.stem):
            yield path


def _with_labels(tables: list[Path], root: DataRoot) -> list[Path]:
    """Lists of names may divide a table, which is done once that is read."""
    if not (labelled := [path for path in tables if not has_only_names(path)]):
        return tables
    root.leave_out(set(tables) - set(labelled), _NO_LABELS, expected=True)
    return labelled


def _split_of_table(path: Path, root: DataRoot) -> Split | None:
    names = (path.stem, path.parent.name if path.parent != root.path else "")
    return next((name.split for name in map(parse_split, names) if name), None)


def _has_labels(records: Sequence[Record], columns: Columns) -> bool:
    return any(cell_of(record, key) for record in records for key in columns.labels)
