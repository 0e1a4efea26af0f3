"""A Spark Connect server that all tasks share, so that no task waits for a JVM to start."""

import logging
import os
import sys

from stratagem.engine.spark.session import get_or_create_session
from stratagem.services.addresses import LOOPBACK
from stratagem.workspace import Workspace


def serve_spark_connect(directory: str, port: str, *overrides: str) -> None:
    """Serve Spark Connect on the loopback `port` until the JVM exits.

    Args:
        directory: The project directory, whose `spark` settings apply.
        port: The gRPC port.
        *overrides: Additional Spark settings, each as `key=value`.
    """
    settings = dict(Workspace(directory).settings.spark) | dict(
        override.split("=", 1) for override in overrides
    )
    # Either setting would make this process a Spark Connect client.
    settings.pop("spark.remote", None)
    os.environ.pop("SPARK_REMOTE", None)
    plugins = ["org.apache.spark.sql.connect.SparkConnectPlugin", settings.get("spark.plugins")]
    settings |= {
        "spark.plugins": ",".join(filter(None, plugins)),
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": port,
    }
    # At the DEBUG level, the JVM's output goes to this service's log.
    logging.getLogger("stratagem").setLevel(logging.DEBUG)
    get_or_create_session(settings)
    # The JVM is this process's only child, and the service must exit with it.
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))


if __name__ == "__main__":
    serve_spark_connect(*sys.argv[1:])
