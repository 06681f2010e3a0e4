"""Runs the simulated AWS account until it is told to stop."""

import argparse
import gc
import os
import signal
import threading
from pathlib import Path

from rabbet.cloud.aws.pricing.price_file import PriceFileError
from rabbet.program.logs import configure_logs
from rabbet.program.settings import LogLevel
from rabbet.sandbox.ec2.records import Cluster


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m rabbet.sandbox.ec2", description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="the sandbox's folder")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--cluster-endpoint", required=True)
    parser.add_argument("--ca-file", type=Path, required=True)
    parser.add_argument("--kubernetes-version", required=True)
    parser.add_argument("--prices", type=Path)
    arguments = parser.parse_args()

    # moto reads this when it is imported. Its stock images are slow to load, and ours replace them.
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
    # Start-up builds large tables that are never freed, and collecting among them is a fifth of its time.
    gc.disable()
    from rabbet.sandbox.ec2.catalog.prices import on_demand_prices
    from rabbet.sandbox.ec2.server import SimulatedAws

    version = ".".join(arguments.kubernetes_version.removeprefix("v").split(".")[:2])
    cluster = Cluster(endpoint=arguments.cluster_endpoint, ca_pem=arguments.ca_file.read_text(), version=version)
    try:
        prices = on_demand_prices(arguments.prices)
    except PriceFileError as error:
        parser.exit(2, f"error: {error}\n")
    configure_logs(LogLevel.INFO)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with SimulatedAws(port=arguments.port, cluster=cluster, prices=prices) as aws:
        gc.freeze()
        gc.enable()
        print(f"serving on {aws.url}", flush=True)
        stop.wait()


if __name__ == "__main__":
    main()
