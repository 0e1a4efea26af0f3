#!/bin/sh
# sh docker/setup.sh PROJECT: writes docker/.env, with the project's directory and new secrets.
set -eu
. "$(dirname "$0")/../scripts/system.sh"
file=$(cd "$(dirname "$0")" && pwd)/.env

[ $# = 1 ] && [ -f "$1/stratagem.yaml" ] || exit_with_error "Specify the directory of your stratagem.yaml: sh $0 DIRECTORY"
[ ! -e "$file" ] || exit_with_error "$file is there already, and the database opens only with its secrets." \
    "Edit it or, to start afresh, run \`docker compose down --volumes\` and delete it."
project=$(CDPATH= cd -- "$1" && pwd)
case $project in *\'* | *\\) exit_with_error "Compose cannot read a path with a quote or a last backslash. Rename $project." ;; esac

user=$(id -u)
[ "$user" != 0 ] || user=1000

generate_hex() { od -An -v -tx1 -N "$1" /dev/urandom | tr -d ' \n'; }

umask 077
cat >"$file" <<END
STRATAGEM_PROJECT='$project'
STRATAGEM_USER_ID=$user

# The password of the user \`admin\`, in Airflow and in MLflow.
STRATAGEM_PASSWORD=$(generate_hex 12)

POSTGRES_PASSWORD=$(generate_hex 24)
STRATAGEM_API_SECRET=$(generate_hex 32)
STRATAGEM_FERNET_KEY=$(head -c 32 /dev/urandom | base64 | tr '/+' '_-')
STRATAGEM_JWT_SECRET=$(generate_hex 64)
STRATAGEM_SPARK_TOKEN=$(generate_hex 32)
END
echo "Wrote $file. The login of Airflow and MLflow is admin, with the STRATAGEM_PASSWORD in that file."
