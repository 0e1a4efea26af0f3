"""Writes the demo project: a copy of its YAML files, and its events up to the previous day."""

import shutil
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from stratagem.demo.simulation import simulate_events
from stratagem.errors import InputError
from stratagem.spec.files import PROJECT_FILE, load_project
from stratagem.storage.parquet import write_parquet

TEMPLATE_DIRECTORY = Path(__file__).with_name("project")
DEMO_EXPERIMENT = "churn"
DEMO_SOURCES = ("signups", "plays", "searches")
HISTORY_DURATION = timedelta(days=154)


def read_demo_definitions() -> dict[str, str]:
    """Return the text of each YAML file of the demo, by relative path."""
    return {
        path.relative_to(TEMPLATE_DIRECTORY).as_posix(): path.read_text()
        for path in sorted(TEMPLATE_DIRECTORY.rglob("*.yaml"), reverse=True)
    }


def ensure_demo_directory(requested_directory: Path | None) -> Path:
    """Return the demo project's directory, and copy the template there if it is missing or empty.

    Args:
        requested_directory: The directory to use. If None: the current directory if it holds the demo, `dags/` in a
            source checkout, and otherwise `stratagem-demo/`.

    Raises:
        InputError: The directory holds other files.
    """
    with suppress(InputError):
        requested_directory = requested_directory or (Path() if _is_demo_project(Path()) else None)
    in_checkout = Path("dags", PROJECT_FILE).resolve() == (TEMPLATE_DIRECTORY / PROJECT_FILE).resolve()
    directory = (
        (requested_directory or Path("dags" if in_checkout else "stratagem-demo")).expanduser().absolute()
    )
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        shutil.copytree(
            TEMPLATE_DIRECTORY, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    elif not _is_demo_project(directory):
        raise InputError(
            f"{directory} holds something other than the demo. Specify a new directory: stratagem --project DIR demo"
        )
    return directory


def _is_demo_project(directory: Path) -> bool:
    """Return whether `directory` has the demo's name and sources.

    Other edits are allowed, but generated events must never be added to real sources.
    """
    if not (directory / PROJECT_FILE).is_file():
        return False
    template, project = (load_project(path).spec for path in (TEMPLATE_DIRECTORY, directory))
    return project.name == template.name and all(
        project.sources.get(name) == template.sources[name] for name in DEMO_SOURCES
    )


def write_events(directory: Path, today: date) -> None:
    """Add one file to each source for its missing days before `today`. Existing files do not change."""
    data_directory = directory / "data"
    with FileLock(data_directory / ".lock"):
        (data_directory / ".gitignore").write_text("*\n")
        ranges_by_source = {
            source: sorted(map(_parse_date_range, data_directory.glob(f"{source}/*_to_*.parquet")))
            for source in DEMO_SOURCES
        }
        first_day = min(
            (start for date_ranges in ranges_by_source.values() for start, _ in date_ranges),
            default=today - HISTORY_DURATION,
        )
        next_days = {
            source: date_ranges[-1][1] + timedelta(1) if date_ranges else first_day
            for source, date_ranges in ranges_by_source.items()
        }
        if not (first_missing_days := {source: day for source, day in next_days.items() if day < today}):
            return
        daily_events = list(islice(simulate_events(first_day), (today - first_day).days))
        for source, start in first_missing_days.items():
            events = pa.concat_tables(day[source] for day in daily_events[(start - first_day).days :])
            temporary_file = data_directory / ".draft"
            write_parquet(temporary_file, events.schema, [events])
            (data_directory / source).mkdir(exist_ok=True)
            temporary_file.replace(data_directory / source / f"{start}_to_{today - timedelta(1)}.parquet")


def write_plays(path: Path) -> int:
    """Write a small, deterministic sample of plays to a new CSV file, and return its row count.

    Raises:
        InputError: `path` exists or cannot be written.
    """
    daily_events = list(islice(simulate_events(date(2025, 1, 1), initial_member_count=1_000), 120))
    plays, signups = (
        pa.concat_tables(day[name] for day in daily_events).to_pandas() for name in ("plays", "signups")
    )
    rows = plays.merge(signups.drop(columns="time"), on="user").sort_values(["time", "user"])
    rows = rows.rename(columns={"user": "member_id", "time": "played_at"})
    try:
        rows.to_csv(path, mode="x", index=False, date_format="%Y-%m-%d %H:%M:%S")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Specify a new file.") from None
    return len(rows)


def _parse_date_range(path: Path) -> tuple[date, date]:
    first, last = path.stem.split("_to_")
    return date.fromisoformat(first), date.fromisoformat(last)
