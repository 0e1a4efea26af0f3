"""Writes a new project's files. It never overwrites a file, and rolls back on failure."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import resources
from pathlib import Path

from stratagem.errors import InputError
from stratagem.spec.files import PROJECT_FILE
from stratagem.spec.schema import build_json_schemas

DAG_FILE = "stratagem_dags.py"
SCHEMA_DIRECTORY = ".schemas"
"""A hidden directory, so that a source whose path is a directory does not read the schemas as data."""

_HOME_DIRECTORY, _AIRFLOW_IGNORE_FILE = ".stratagem", ".airflowignore"


def require_paths_absent(directory: Path, names: Iterable[str] = ()) -> None:
    """Raise `InputError` if the project file, the DAG file or any of `names` exists in `directory`."""
    for name in (PROJECT_FILE, DAG_FILE, *names):
        if _is_existing_path(directory / name):
            raise InputError(
                f"{directory / name} exists, and nothing is ever overwritten. "
                "Pass another directory before the command: stratagem --project DIR init ..."
            )


@contextmanager
def write_new_project(
    directory: Path, definitions: Mapping[str, str], data_directory: str | None = None
) -> Iterator[list[str]]:
    """Write a project's files and yield their relative paths. They are removed if the block raises.

    Args:
        directory: The project directory.
        definitions: The text of each YAML file, by relative path.
        data_directory: The name of an empty subdirectory to create, for the block to fill.

    Raises:
        InputError: A path already exists or cannot be written.
    """
    require_paths_absent(directory, [*definitions, *filter(None, [data_directory])])
    dag_file_text = (
        resources.files("stratagem").joinpath("demo", "project", DAG_FILE).read_text(encoding="utf-8")
    )
    files = {name: _add_schema_comment(name, text) for name, text in definitions.items()} | {
        DAG_FILE: dag_file_text
    }
    optional_files = _build_ignore_file(directory) | _build_schema_files()
    files |= {name: text for name, text in optional_files.items() if not _is_existing_path(directory / name)}
    with ExitStack() as rollback:
        try:
            for name, text in files.items():
                _create_directory((directory / name).parent, rollback)
                with (directory / name).open("x", encoding="utf-8") as file:
                    rollback.callback((directory / name).unlink)
                    file.write(text)
            if data_directory:
                (directory / data_directory).mkdir()
                rollback.callback(shutil.rmtree, directory / data_directory)
        except OSError as error:
            raise InputError(f"Cannot write the project: {error}. Nothing was written.") from None
        yield list(files)
        rollback.pop_all()


def write_schemas(directory: Path) -> list[Path]:
    """Write the JSON Schemas under the project `directory`, replacing older ones, and return their paths."""
    try:
        (directory / SCHEMA_DIRECTORY).mkdir(exist_ok=True)
        for name, text in _build_schema_files().items():
            (directory / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the schemas: {error}.") from None
    return [directory / name for name in _build_schema_files()]


def _build_ignore_file(directory: Path) -> dict[str, str]:
    """Return an `.airflowignore` that excludes `home`. It goes inside `home` if the project already has one."""
    return (
        {f"{_HOME_DIRECTORY}/{_AIRFLOW_IGNORE_FILE}": "*\n"}
        if _is_existing_path(directory / _AIRFLOW_IGNORE_FILE)
        else {_AIRFLOW_IGNORE_FILE: f"{_HOME_DIRECTORY}/\n"}
    )


def _build_schema_files() -> dict[str, str]:
    return {
        f"{SCHEMA_DIRECTORY}/{name}": json.dumps(schema, indent=2) + "\n"
        for name, schema in build_json_schemas().items()
    }


def _add_schema_comment(name: str, text: str) -> str:
    schema = (
        f"{SCHEMA_DIRECTORY}/stratagem.json"
        if name == PROJECT_FILE
        else f"../{SCHEMA_DIRECTORY}/experiment.json"
    )
    return f"# yaml-language-server: $schema={schema}\n{text}"


def _is_existing_path(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _create_directory(directory: Path, rollback: ExitStack) -> None:
    for path in reversed([directory, *directory.parents]):
        if not path.is_dir():
            path.mkdir(0o700 if path.name == _HOME_DIRECTORY else 0o777)
            rollback.callback(path.rmdir)
