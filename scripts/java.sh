#!/bin/sh
# Installs Java if it is missing or too old. Only Spark needs it.
set -eu
cd "$(dirname "$0")/.."
. scripts/system.sh

# Checks the same Java that Spark will use.
has_java() {
    major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
    [ "${major:-0}" -ge 17 ]
}

if ! has_java; then
    [ -z "${JAVA_HOME:-}" ] || exit_with_error "JAVA_HOME ($JAVA_HOME) holds no Java 17 or later. Change or unset it."
    install_system_package "Java 17 or later" default-jre-headless java-21-openjdk-headless jre21-openjdk-headless \
        "--cask temurin@21"
    has_java || exit_with_error "\`java\` is still older than 17. Install a later one, and set JAVA_HOME to its directory."
fi
