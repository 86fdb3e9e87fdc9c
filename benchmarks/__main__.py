"""Install the implementations, measure the requested rows, and print the table."""

import argparse
import tempfile
from pathlib import Path

from . import report, rows
from .install import install_environments
from .runner import Runner
from .server import run_server


def main() -> None:
    benchmarks = rows.discover_rows()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(benchmarks)}; all by default"
    )
    names = parser.parse_args().names or list(benchmarks)
    if unknown_names := [name for name in names if name not in benchmarks]:
        parser.error(f"there is no row named {unknown_names[0]!r}; choose from {', '.join(benchmarks)}")
    install_environments()
    with run_server() as url, tempfile.TemporaryDirectory(prefix="chatscript-bench-") as directory:
        runner = Runner(url, Path(directory))
        report.print_table(benchmarks[name](runner) for name in names)


main()
