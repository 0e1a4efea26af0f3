# Airflow, MLflow, PostgreSQL and a Spark cluster for one project. See docs/docker.md.
#
#   sh docker/setup.sh DIRECTORY
#   cd docker && docker compose up --build --wait
name: stratagem

x-health: &health
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 5m

x-stratagem: &stratagem
  image: stratagem:local
  # The image is built locally. An image of the same name in a registry is unrelated.
  pull_policy: never
  entrypoint: [python, -P, -m, stratagem.services.container]
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

# Tasks and executors must find the project's files, and the store, at the same paths.
x-shared: &shared
  - {type: bind, source: "${STRATAGEM_PROJECT:?run docker/setup.sh}", target: /project, read_only: true}
  - {type: volume, source: home, target: /var/lib/stratagem}

x-direct: &direct
  no_proxy: localhost,127.0.0.1,airflow-api,mlflow,spark-master

x-database: &database
  STRATAGEM_DATABASE: postgresql://stratagem:${POSTGRES_PASSWORD:?run docker/setup.sh}@postgres:5432/stratagem

x-spark-token: &spark-token
  STRATAGEM_SPARK_TOKEN: ${STRATAGEM_SPARK_TOKEN:?run docker/setup.sh}

# The password of the user `admin`, in Airflow and in MLflow.
x-password: &password
  STRATAGEM_PASSWORD: ${STRATAGEM_PASSWORD:?run docker/setup.sh}

x-airflow-environment: &airflow-environment
  <<: [*direct, *database, *spark-token, *password]
  STRATAGEM_PROJECT: /project
  STRATAGEM_HOME: /var/lib/stratagem
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_TRACKING_PASSWORD: ${STRATAGEM_PASSWORD:?run docker/setup.sh}
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api:8080/execution/
  # The URLs that a browser on the host uses.
  AIRFLOW__API__BASE_URL: &airflow-ui http://127.0.0.1:${AIRFLOW_PORT:-8080}
  STRATAGEM_AIRFLOW_UI: *airflow-ui
  STRATAGEM_MLFLOW_UI: http://127.0.0.1:${MLFLOW_PORT:-5000}
  STRATAGEM_API_SECRET: ${STRATAGEM_API_SECRET:?run docker/setup.sh}
  STRATAGEM_FERNET_KEY: ${STRATAGEM_FERNET_KEY:?run docker/setup.sh}
  STRATAGEM_JWT_SECRET: ${STRATAGEM_JWT_SECRET:?run docker/setup.sh}

x-airflow: &airflow
  <<: *stratagem
  environment: *airflow-environment
  # The variables that the project's YAML reads.
  env_file:
    - {path: "${STRATAGEM_PROJECT:?run docker/setup.sh}/.env", required: false}
  volumes: *shared
  depends_on: &migrated
    airflow-init: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    command: [postgres, -h, 0.0.0.0, -p, "5432", -c, max_connections=200]
    environment:
      PGDATA: /var/lib/postgresql/data
      POSTGRES_USER: stratagem
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/setup.sh}
      POSTGRES_DB: stratagem
    volumes:
      - {type: volume, source: postgres, target: /var/lib/postgresql/data}
    healthcheck:
      <<: *health
      # The check uses TCP, because the temporary server that initializes the database does not listen on TCP.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, stratagem]

  mlflow:
    <<: *stratagem
    command:
      - mlflow
      - --host=0.0.0.0
      - --port=5000
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --artifacts-destination=/var/lib/mlflow
    environment:
      <<: [*direct, *database, *password]
    volumes:
      - {type: volume, source: artifacts, target: /var/lib/mlflow}
    ports:
      - {host_ip: 127.0.0.1, published: "${MLFLOW_PORT:-5000}", target: 5000}
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:5000/health"]

  spark-master:
    <<: *stratagem
    command: [spark, master, --host, spark-master, --port, "7077", --webui-port, "8081"]
    environment:
      <<: [*direct, *spark-token]
    ports:
      - {host_ip: 127.0.0.1, published: "${SPARK_PORT:-8081}", target: 8081}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "curl -fsS http://spark-master:8081/json/ | grep -q '\"status\" *: *\"ALIVE\"'"]

  spark-worker:
    <<: *stratagem
    command: [spark, worker, --webui-port, "8082", --work-dir, /home/stratagem/work, "spark://spark-master:7077"]
    environment:
      <<: [*direct, *spark-token]
      SPARK_WORKER_CORES: ${SPARK_WORKER_CORES:-2}
    volumes: *shared
    deploy:
      replicas: ${SPARK_WORKERS:-2}
    depends_on:
      spark-master: {condition: service_healthy}
    healthcheck:
      <<: *health
      # A worker reports the master's URL only after it has registered.
      test: [CMD-SHELL, "curl -fsS http://127.0.0.1:8082/json/ | grep -q '\"masterwebuiurl\" *: *\"http'"]

  airflow-init:
    <<: *airflow
    # One service builds the image for all.
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        USER_ID: ${STRATAGEM_USER_ID:?run docker/setup.sh}
    command: [airflow, db, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  airflow-api:
    <<: *airflow
    command: [airflow, api-server, --host=0.0.0.0, --port=8080]
    ports:
      - {host_ip: 127.0.0.1, published: "${AIRFLOW_PORT:-8080}", target: 8080}
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - curl -fsS http://127.0.0.1:8080/api/v2/monitor/health | grep -q '"metadatabase":{"status":"healthy"'

  airflow-dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - curl -fsS http://airflow-api:8080/api/v2/monitor/health | grep -q '"dag_processor":{"status":"healthy"'

  # Runs the tasks, and the one Spark driver that they share through Spark Connect.
  airflow-scheduler:
    <<: *airflow
    command: [scheduler, "15002", "spark.master=spark://spark-master:7077", spark.driver.host=airflow-scheduler]
    environment:
      <<: *airflow-environment
      SPARK_REMOTE: sc://localhost:15002
      SPARK_CONNECT_AUTHENTICATE_TOKEN: ${STRATAGEM_SPARK_TOKEN:?run docker/setup.sh}
    depends_on:
      <<: *migrated
      airflow-api: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      # A master in a new container has no recovery state for the driver.
      spark-master: {condition: service_healthy, restart: true}
      spark-worker: {condition: service_healthy}
    healthcheck:
      <<: *health
      test:
        - CMD
        - bash
        - -c
        - >-
          </dev/tcp/127.0.0.1/15002 &&
          curl -fsS http://airflow-api:8080/api/v2/monitor/health | grep -q '"scheduler":{"status":"healthy"'

volumes:
  # The project's `home`: its store and the tasks' logs.
  home:
  artifacts:
  postgres:
