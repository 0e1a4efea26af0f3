"""Runs benchmarks by name: a module of this package, or one of its cases, such as `measures.windows`.

A case is a function `benchmark_NAME` in its module's `CASES`. Its docstring is printed as its description.
"""

import multiprocessing
import os
import pkgutil
import platform
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    cases = {
        f"{module.name}.{case.__name__.removeprefix('benchmark_')}": case
        for module in pkgutil.iter_modules([str(Path(__file__).parent)])
        if module.name != "__main__"
        and any(argument.partition(".")[0] == module.name for argument in sys.argv[1:] or [module.name])
        for case in getattr(import_module(f"benchmarks.{module.name}"), "CASES", ())
    }
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    failed_names = []
    for requested_name in sys.argv[1:] or cases:
        if not (names := [name for name in cases if requested_name in (name, name.partition(".")[0])]):
            sys.exit(f"There is no benchmark {requested_name}.")
        for name in names:
            print(f"\n{name}: {cases[name].__doc__}", flush=True)
            if getattr(cases[name], "requires_data", False) and "STRATAGEM_DATA" not in os.environ:
                print("  Skipped, since STRATAGEM_DATA does not name the public data sets.")
                continue
            # Each case runs in its own process, so that it inherits no Spark session or settings.
            (process := multiprocessing.get_context("spawn").Process(target=cases[name])).start()
            process.join()
            failed_names += [name] * bool(process.exitcode)
    sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
