"""Writes the DAG directory of the Airflow that Stratagem starts.

The project directory is not used: it may have no DAG file, and it may contain data or a virtual environment whose
modules Airflow would import.
"""

from pathlib import Path


def write_dag_directory(dag_directory: Path, project_directory: Path) -> None:
    """Write a wrapper for each of the project's DAG files, or a default DAG file if it has none."""
    sources_by_name = {
        path.name: f"# Airflow runs the project's DAG file.\nimport runpy\n\nrunpy.run_path({str(path)!r})\n"
        for path in project_directory.glob("*.py")
        if b"stratagem.airflow" in path.read_bytes()
    }
    default_source = f"from stratagem.airflow import build_dags\n\nbuild_dags({str(project_directory)!r})\n"
    sources_by_name = sources_by_name or {"stratagem_dags.py": default_source}
    dag_directory.mkdir(parents=True, exist_ok=True)
    for path in dag_directory.glob("*.py"):
        if path.name not in sources_by_name:
            path.unlink()
    # Files are replaced atomically, because another Airflow process in the container may be reading them.
    for name, source in sources_by_name.items():
        (dag_directory / "draft").write_text(source, encoding="utf-8")
        (dag_directory / "draft").replace(dag_directory / name)
