"""`python -m scripts.make_settings_doc` writes docs/reference/settings.md anew."""

import dataclasses
from pathlib import Path

from extender.settings import ExtenderSettings
from provisioner.observer.settings import ObserverSettings
from provisioner.settings import ProvisionerSettings
from rabbet.program.settings import Settings, show
from webhook.settings import WebhookSettings

PATH = Path(__file__).parent.parent / "docs/reference/settings.md"
INTRODUCTION = """\
# Settings

<!-- Generated: run `python -m scripts.make_settings_doc`. -->

Each setting is an environment variable and a flag: `BATCH_IDLE_DURATION` is also `--batch-idle-duration`. The flag
wins, and an empty variable counts as unset. Durations are written as in Go (`250ms`, `30s`, `1h30m`). A wrong value
stops the program with exit status 2. [The chart](../getting-started/install.md) sets the common ones.
"""


def row(field):
    default = show(field.default)
    return f"| `{field.name.upper()}` | {default and f'`{default}`'} | {field.metadata['help']} |"


def table(title, fields):
    rows = map(row, fields)
    return "\n".join([f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|", *rows, ""])


def render():
    shared = dataclasses.fields(Settings)
    programs = {"Provisioner": ProvisionerSettings, "Extender": ExtenderSettings, "Webhook": WebhookSettings}
    own = (table(name, [f for f in dataclasses.fields(cls) if f not in shared]) for name, cls in programs.items())
    added = [f for f in dataclasses.fields(ObserverSettings) if f not in dataclasses.fields(ProvisionerSettings)]
    observer = table("Observer, besides the provisioner's", added)
    return "\n".join([INTRODUCTION, table("All three programs", shared), *own, observer])


if __name__ == "__main__":
    PATH.write_text(render())
