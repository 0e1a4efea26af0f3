"""Static checks of the Compose file, the Dockerfile and setup.sh."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from cryptography.fernet import Fernet
from mlflow.server.security_utils import is_allowed_host_header

from stratagem.demo.files import ensure_demo_directory
from tests.docker.compose_file import (
    ROOT,
    create_deployment,
    find_compose_command,
    read_env_file,
    read_secrets,
    resolve_services,
    resolve_with_compose,
    resolve_without_compose,
)
from tests.services.leaks import find_leaks, make_special_password

needs_compose = pytest.mark.skipif(not find_compose_command(), reason="Docker Compose is not installed")


@pytest.fixture
def project(tmp_path):
    return ensure_demo_directory(tmp_path / "my $project #1")


@pytest.fixture
def docker_directory(tmp_path, project):
    return create_deployment(tmp_path / "checkout", project)


@needs_compose
def test_compose_and_the_fallback_resolve_the_file_identically(tmp_path, project):
    (project / ".env").write_text(f"WAREHOUSE='{make_special_password('one')}'\nSTRATAGEM_HOME=/elsewhere\n")
    docker_directory = create_deployment(
        tmp_path / "checkout", project, POSTGRES_PASSWORD=make_special_password("two"), SPARK_WORKERS=3
    )

    def summarize_service(service):
        return (
            [service.get(key) for key in ("image", "entrypoint", "command", "environment")],
            service.get("healthcheck", {}).get("test"),
            {name: dependency["condition"] for name, dependency in service.get("depends_on", {}).items()},
            [(volume["source"], volume["target"]) for volume in service.get("volumes", [])],
            int(service.get("deploy", {}).get("replicas", 1)),
        )

    expected, actual = (
        {name: summarize_service(service) for name, service in resolve(docker_directory).items()}
        for resolve in (resolve_with_compose, resolve_without_compose)
    )
    assert expected == actual
    environment = resolve_with_compose(docker_directory)["airflow-scheduler"]["environment"]
    assert (environment["WAREHOUSE"], environment["STRATAGEM_HOME"]) == (
        make_special_password("one"),
        "/var/lib/stratagem",
    )


@needs_compose
def test_nothing_starts_without_secrets(docker_directory):
    (docker_directory / ".env").unlink()
    with pytest.raises(ValueError, match=r"run docker/setup\.sh"):
        resolve_with_compose(docker_directory)


def test_secrets_are_unique_private_and_generated_once(tmp_path, project, docker_directory):
    first, other = (
        read_secrets(docker_directory),
        read_secrets(create_deployment(tmp_path / "other", project)),
    )
    assert len({*first.values(), *other.values()}) == 12
    assert min(map(len, first.values())) >= 24
    Fernet(first["STRATAGEM_FERNET_KEY"])
    assert (docker_directory / ".env").stat().st_mode & 0o777 == 0o600
    assert ".env" in (docker_directory / ".gitignore").read_text().split()
    second_setup = subprocess.run(
        ["sh", docker_directory / "setup.sh", project], capture_output=True, text=True
    )
    assert (second_setup.returncode, read_secrets(docker_directory)) == (1, first)
    assert "is there already" in second_setup.stderr


def test_a_service_has_only_the_secrets_that_it_needs_and_none_in_its_command(docker_directory):
    services, secrets = resolve_services(docker_directory), read_secrets(docker_directory)
    commands = {
        name: str([service["command"], service.get("healthcheck")]).encode()
        for name, service in services.items()
    }
    assert find_leaks(secrets.values(), commands) == []
    environments = {name: str(service["environment"]).encode() for name, service in services.items()}
    assert not any(
        name.startswith("spark") for name in find_leaks([secrets["POSTGRES_PASSWORD"]], environments)
    )
    assert all(
        name.startswith("airflow") for name in find_leaks([secrets["STRATAGEM_JWT_SECRET"]], environments)
    )


def test_only_the_three_uis_are_published_and_on_loopback(docker_directory):
    ports = {
        name: service["ports"]
        for name, service in resolve_services(docker_directory).items()
        if "ports" in service
    }
    assert {name: (port["host_ip"], port["target"]) for name, [port] in ports.items()} == {
        "airflow-api": ("127.0.0.1", 8080),
        "mlflow": ("127.0.0.1", 5000),
        "spark-master": ("127.0.0.1", 8081),
    }


def test_mlflow_allows_the_host_names_of_tasks_and_browsers(docker_directory):
    """The emulator maps every host name to loopback, so the end-to-end test cannot check this."""
    services = resolve_services(docker_directory)
    [allowed] = re.findall(r"--allowed-hosts=(\S+)", " ".join(services["mlflow"]["command"]))
    for name in ("MLFLOW_TRACKING_URI", "STRATAGEM_MLFLOW_UI"):
        host = services["airflow-scheduler"]["environment"][name].removeprefix("http://")
        assert is_allowed_host_header(allowed.split(","), host)
    assert not is_allowed_host_header(allowed.split(","), "elsewhere.example:5000")


def test_no_service_is_root_and_the_images_user_owns_its_volumes(docker_directory):
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    assert re.findall(r"(?m)^USER (.*)", dockerfile) == ["stratagem"]
    [owned_paths] = re.findall(r"install --directory --owner stratagem (.*)", dockerfile)
    services = resolve_services(docker_directory)
    assert services.pop("postgres")["user"] == "postgres"
    assert read_env_file(docker_directory / ".env")["STRATAGEM_USER_ID"] != "0"
    for service in services.values():
        assert (service["image"], service.get("user")) == ("stratagem:local", None)
        assert all(
            volume.get("read_only") or volume["target"] in owned_paths.split()
            for volume in service.get("volumes", [])
        )


def test_build_context_includes_every_file_that_the_package_references():
    included_paths = [
        ROOT / line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")
    ]
    links = [Path(os.path.realpath(path)) for path in (ROOT / "src").rglob("*") if path.is_symlink()]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required_paths = [*links, *(ROOT / name for name in (project["readme"], *project["license-files"]))]
    assert links
    assert [
        path
        for path in required_paths
        if not any(path.is_relative_to(included_path) for included_path in included_paths)
    ] == []
    assert all(included_path.exists() for included_path in included_paths)
