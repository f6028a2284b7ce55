"""The SQLite file and its tables, which docs/formats.md specifies. Rows are only ever added."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from attrbank.core.cuts import Cut
from attrbank.core.messages import AttrbankError

SUFFIX = ".answers.sqlite"
APPLICATION_ID, VERSION = int.from_bytes(b"attr"), 1
PATIENCE_SECONDS = 120  # for another process to finish writing


class Answer(NamedTuple):
    picture: int
    attribute: str
    answer: int  # 1, 0, UNKNOWN or WITHDRAWN
    stated: int  # what the label file then said
    kind: str  # given, confirmed or implied
    given_at: str


class Splits(NamedTuple):
    draw: str  # the seed and the shares
    pictures: bytes  # little-endian uint64
    splits: bytes  # int8


class Location(NamedTuple):
    dataset: str
    path: str  # from the answers file's folder, or the name of a preset


class Arrival(NamedTuple):
    """Pictures that joined a data set together."""

    dataset: str
    pictures: bytes
    addition: str | None  # JSON of the images that `bank add` was given; None for those of the data set's own files


class Phrase(NamedTuple):
    dataset: str
    attribute: str
    phrase: str | None  # None where it was removed
    is_exclusive: bool  # whether exactly one of its group holds


class Vector(NamedTuple):
    encoder: str  # the digest of its weights
    phrase: str
    vector: bytes  # little-endian float32


class Question(NamedTuple):
    """A test picture of a round of blind questions."""

    picture: int
    attribute: str
    chance: float | None  # with which it was drawn; None if it had a label already, and so stands for itself alone
    pool: int  # the number of pictures that the round was drawn from
    asked_at: str


class Eligible(NamedTuple):
    """Test pictures that blind questions have been drawn among since some time. Earlier rounds say nothing of them."""

    pictures: bytes
    since: str


class TakenIn(NamedTuple):
    bank: str  # the digest of an earlier release's bank, whose answers this file has


Row = Answer | Cut | Splits | Location | Arrival | Phrase | Vector | Question | Eligible | TakenIn
R = TypeVar("R", bound=Row)
TABLES: dict[Any, str] = {
    Answer: "answers",
    Cut: "cuts",
    Splits: "splits",
    Location: "locations",
    Arrival: "arrivals",
    Phrase: "phrases",
    Vector: "vectors",
    Question: "questions",
    Eligible: "eligible",
    TakenIn: "taken_in",
}


def default_path(cache: Path) -> Path:
    """Return the answers file that lies beside a cache and is named after it."""
    folder = cache if cache.name not in ("", "..") else cache.resolve()
    return folder.with_name(folder.name + SUFFIX)


def now() -> str:
    """Return the time as the file stores it, which sorts as text."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


class AnswersFile:
    """One command's view of the file. With no `path`, nothing is read, and new rows last for that command alone."""

    def __init__(self, path: Path | None, draft_of: "AnswersFile | None" = None) -> None:
        """A `draft_of` another file starts with that one's rows, and gathers those that it is to be given."""
        self.path = path
        self.folder: Path = draft_of.folder if draft_of else (path.parent if path else Path()).resolve()
        self.appended: list[Row] = []
        self._rows: dict[type, list[Any]] | None = None
        self._read_counts = dict.fromkeys(TABLES, 0)
        if draft_of:
            self._rows = {table: list(draft_of.rows(table)) for table in TABLES}

    def rows(self, table: type[R]) -> list[R]:
        """Return a table's rows, oldest first. The whole file is read once, when the first table is needed."""
        if self._rows is None:
            self._rows = self._read_on()
        return self._rows[table]

    def refresh(self) -> None:
        """Take in the rows that other commands have added since the file was read."""
        held = {table: (self.rows(table), self._read_counts[table]) for table in TABLES}
        for table, new in self._read_on().items() if self.path else ():
            rows, count = held[table]
            rows[count:] = new  # which include this command's own, in the file's order

    def append(self, rows: Iterable[Row]) -> None:
        """Add rows to any tables in one transaction, and return once they are on the disk."""
        tables = [(table, list(own)) for table, own in groupby(rows, type)]
        held: list[list[Any]] = [self.rows(table) for table, _ in tables]
        if tables and self.path:
            self._write(self.path, tables)
        for earlier, (_, own) in zip(held, tables, strict=True):
            earlier += own
            self.appended += own

    def _read_on(self) -> dict[type, list[Any]]:
        """Return the rows after those that have been read. None is ever deleted, so a row's id is its place."""
        new: dict[Any, list[Any]] = {table: [] for table in TABLES}
        if self.path and self.path.exists():
            with _transaction(self.path, "DEFERRED") as database:
                for table, name in TABLES.items() if _has_tables(database, self.path) else ():
                    query = f"SELECT * FROM {name} WHERE rowid > ? ORDER BY rowid"
                    new[table] = list(map(table._make, database.execute(query, [self._read_counts[table]])))
        self._read_counts = {table: count + len(new[table]) for table, count in self._read_counts.items()}
        return new

    @staticmethod
    def _write(path: Path, tables: list[tuple[type[Row], list[Row]]]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _transaction(path, "IMMEDIATE") as database:
            if not _has_tables(database, path):
                _create_tables(database)
            for table, rows in tables:
                database.executemany(f"INSERT INTO {TABLES[table]} VALUES ({','.join('?' * len(table._fields))})", rows)


@contextmanager
def _transaction(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, PATIENCE_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")  # a commit then outlasts a power cut too
            database.execute(f"BEGIN {mode}")
            yield database
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise AttrbankError(
            f"Cannot use the answers file {path}: {error}. It is as it was, and nothing new was recorded. "
            "Free some space or check its permissions, and run the same command again. --answers names another file."
        ) from error
    except sqlite3.DatabaseError as error:
        raise AttrbankError(
            f"{path} is damaged or is no answers file: {error}. Restore it, or name another with --answers."
        ) from error


def _has_tables(database: sqlite3.Connection, path: Path) -> bool:
    """Return False for an empty file. Refuse another program's, and a newer release's."""
    if not database.execute("SELECT name FROM sqlite_master").fetchone():
        return False
    if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        raise AttrbankError(f"{path} is another program's database. Name another file with --answers.")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise AttrbankError(f"{path} has format {version}, and this attrbank reads up to {VERSION}. Upgrade attrbank.")
    return True


def _create_tables(database: sqlite3.Connection) -> None:
    database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")
    for table, name in TABLES.items():
        columns = ", ".join(f'"{field}"' for field in table._fields)
        database.execute(f"CREATE TABLE {name} ({columns})")
