# Airflow, MLflow and Spark all run from this image, so drivers and executors have the same libraries.
# Build it from the repository's root. compose.yaml does.
FROM python:3.14-slim-bookworm

# Spark needs Java and ps, LightGBM needs OpenMP, and the health checks need curl.
# Java's package links manual pages into a directory that slim images lack.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends curl libgomp1 openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /usr/src/stratagem

# The libraries come first, so that a change to our code does not install them again.
COPY constraints.txt pyproject.toml ./
RUN pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode --constraints constraints.txt --requirements pyproject.toml

COPY . ./
RUN uv pip install --system --no-cache --compile-bytecode --no-deps .

# With the id of the project's owner, the user can read the mounted directory whatever its permissions.
# A new volume takes its owner from the directory that it is mounted on.
ARG USER_ID=1000
RUN useradd --uid "$USER_ID" --non-unique --no-log-init --user-group --create-home stratagem \
    && install --directory --owner stratagem --group stratagem --mode 700 /var/lib/stratagem /var/lib/mlflow

USER stratagem
WORKDIR /home/stratagem
ENV PYTHONUNBUFFERED=1
CMD ["stratagem", "--help"]
