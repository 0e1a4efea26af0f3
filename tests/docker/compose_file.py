"""Resolves the variables of docker/compose.yaml, with Compose or, if it is not installed, by substitution."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).resolve().parents[2]


def create_deployment(directory, project, **variables):
    """Copy docker/, run its setup.sh, append `variables` to its .env, and return the copy."""
    for name in ("docker", "scripts"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns(".env", "*.override.*"))
    subprocess.run(["sh", directory / "docker/setup.sh", project], check=True, capture_output=True)
    with (directory / "docker/.env").open("a") as file:
        file.writelines(f"{name}='{value}'\n" for name, value in variables.items())
    return directory / "docker"


@cache
def find_compose_command():
    for command in (["docker", "compose"], ["docker-compose"], [ROOT / ".venv/compose/bin/docker-compose"]):
        with suppress(OSError, subprocess.CalledProcessError):
            version = subprocess.run([*command, "version", "--short"], check=True, capture_output=True).stdout
            if not version.startswith(b"1."):
                return command
    return None


def resolve_with_compose(docker_directory):
    # Other environment variables would take precedence over the .env file.
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    result = subprocess.run(
        [*find_compose_command(), "config", "--format", "json"],
        cwd=docker_directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    if result.returncode or result.stderr:
        raise ValueError(result.stderr)
    # The output is a Compose file, in which `$` is escaped as `$$`.
    return json.loads(result.stdout.replace("$$", "$"))["services"]


def resolve_without_compose(docker_directory):
    variables = read_env_file(docker_directory / ".env")

    def substitute_variable(match):
        return variables[match[1]] if match[2] == "?" else variables.get(match[1], match[3])

    services = YAML(typ="safe").load(docker_directory / "compose.yaml")["services"]
    services = map_strings(
        services, lambda text: re.sub(r"\$\{(\w+):([-?])([^}]*)\}", substitute_variable, text)
    )
    for service in services.values():
        for file in service.pop("env_file", []):
            with suppress(FileNotFoundError):
                service["environment"] = read_env_file(Path(file["path"])) | service["environment"]
    return services


def resolve_services(docker_directory):
    return (
        resolve_with_compose(docker_directory)
        if find_compose_command()
        else resolve_without_compose(docker_directory)
    )


def read_env_file(file):
    return dict(re.findall(r"(?m)^(\w+)='?(.*?)'?$", file.read_text()))


def read_secrets(docker_directory):
    variables = read_env_file(docker_directory / ".env")
    return {name: value for name, value in variables.items() if re.search("PASSWORD|SECRET|KEY|TOKEN", name)}


def map_strings(value, transform):
    """Apply `transform` to every string in the nested `value`, except dictionary keys."""
    if isinstance(value, dict):
        return {key: map_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value
