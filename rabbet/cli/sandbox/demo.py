"""`rabbet demo`: the whole life of a node, in a sandbox that is gone afterwards."""

from rabbet.cli.sandbox.commands import BinDirOption, fetch_binaries, sandbox_errors, signals_as_exit
from rabbet.sandbox.options import Options


def demo(bin_dir: BinDirOption = None) -> None:
    """Watch Rabbet launch, fill and remove nodes in a local sandbox. Needs no cluster and no AWS account."""
    with sandbox_errors(), signals_as_exit():
        bin_dir = fetch_binaries(bin_dir)
        from rich.console import Console

        from rabbet.cli.sandbox.demo_script import Script
        from rabbet.cli.sandbox.demo_view import View
        from rabbet.sandbox.lifecycle import Sandbox
        from rabbet.sandbox.story import Line

        view = View(Console())

        def announce(step: str) -> None:
            view.tell(Line("sandbox", step))
            view.waiting("Starting")

        with view.shown():
            view.heading("1. Start a real control plane, with simulated EC2 and kubelets")
            with Sandbox.temporary(Options(boot_seconds=5), bin_dir, announce) as sandbox:
                outcome = Script(sandbox, view).play()
                view.waiting("Cleaning up")
        view.heading(outcome)
        print("For a sandbox of your own, run: rabbet sandbox up --dir /tmp/rabbet")
