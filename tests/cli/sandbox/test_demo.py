from io import BytesIO, TextIOWrapper

import pytest
from rich.console import Console

from rabbet.api.karpenter.nodeclaim import NodeClaim, Planned
from rabbet.api.meta import Meta
from rabbet.cli.sandbox.demo_view import View
from rabbet.sandbox.story import Line, Scene

PLANNED = Planned("t3a.2xlarge", "ap-northeast-2a", "on-demand", 0.3744)
SCENE = Scene(claims=(NodeClaim(Meta("a"), provider_id="aws:///ap-northeast-2a/i-0123456789abcdef0", planned=PLANNED),))


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_view_fits_eighty_columns_and_keeps_text_as_text(encoding, is_terminal):
    screen = TextIOWrapper(BytesIO(), encoding)
    view = View(Console(file=screen, width=80, force_terminal=is_terminal, _environ={"TERM": "xterm"}))

    with view.shown():
        view.waiting("Starting")
        view.show(SCENE)
        view.tell(Line("webhook", "terms[bold] is empty"))
        view.keep(SCENE)

    screen.seek(0)
    shown = screen.read()
    for expected in ("terms[bold] is empty", "t3a.2xlarge", "0.3744", "booting", "0%"):
        assert expected in shown
    assert "…" not in shown
    assert ("\x1b" in shown) == is_terminal
