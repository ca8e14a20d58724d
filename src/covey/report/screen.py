"""Where text and tables go: a terminal, a pipe or a notebook."""

import contextlib
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from covey.report.table import TrialTable
from covey.report.text import printable
from covey.store.records import Status

Lines = Sequence[tuple[str, str]]
Panel = Sequence[tuple[str, TrialTable]]  # a caption and a table for each experiment

HEADING_WIDTH = 9
_STATUS_STYLES = {
    Status.RUNNING: "cyan",
    Status.TERMINATED: "green",
    Status.ERROR: "bold red",
    Status.INTERRUPTED: "yellow",
    Status.PAUSED: "blue",
    Status.PENDING: "dim",
}
_HEADING_STYLES = {"Note": "bold yellow", "Symptom": "bold yellow", "Failed": "bold red", "Best": "bold green"}


def open_screen() -> "PlainScreen":
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return NotebookScreen()
    if sys.stdout and sys.stdout.isatty() and not (screen := TerminalScreen()).is_dumb:
        return screen
    return PlainScreen()


def _panel_text(panel: Panel) -> str:
    return "\n".join(line for caption, table in panel for line in (caption, *table.lines()))


class PlainScreen:
    """For logs: nothing is wrapped or redrawn."""

    redraws = False
    most_rows = sys.maxsize

    def say(self, text: str) -> None:
        # A reader that has gone, such as `head`, or a narrow encoding, is no reason to stop training.
        with contextlib.suppress(OSError, ValueError):
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)

    def block(self, title: str, lines: Lines) -> None:
        self.say("\n".join([title, *(f"  {heading:<{HEADING_WIDTH}}{text}" for heading, text in lines), ""]))

    def show(self, panel: Panel, is_final: bool) -> None:
        self.say(_panel_text(panel) + "\n")

    def show_line(self, text: str) -> None:
        """In the place of the last one, where that can be done."""
        self.say(text)

    def close(self) -> None:
        pass


class NotebookScreen(PlainScreen):
    redraws = True

    def __init__(self) -> None:
        self._display: Any = None

    def show(self, panel: Panel, is_final: bool) -> None:
        self.show_line(_panel_text(panel))

    def show_line(self, text: str) -> None:
        bundle = {"text/plain": printable(text)}
        if self._display is None:
            self._display = sys.modules["IPython"].display.display(bundle, raw=True, display_id=True)
        else:
            self._display.update(bundle, raw=True)


class TerminalScreen(PlainScreen):
    """Everything goes through rich as Text, so that brackets in users' names are never read as markup."""

    redraws = True

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._console = Console(highlight=False, markup=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self.is_dumb = self._console.is_dumb_terminal
        self.most_rows = max(3, self._console.height - 6)

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(printable(text), soft_wrap=True)

    def block(self, title: str, lines: Lines) -> None:
        from rich.text import Text

        indent, is_laid_out = " " * (HEADING_WIDTH + 2), False
        shown = Text.assemble((printable(title) + "\n", "bold"))
        for heading, text in lines:
            # Paths and commands stay whole, so that they can be copied.
            width = sys.maxsize if heading in ("Load", "Resume", "Try") else max(20, self._console.width - len(indent))
            wrapped = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
            if is_laid_out := heading in ("Figures", "Start") or (is_laid_out and not heading):
                wrapped = [printable(text)]
            shown.append(f"  {heading:<{HEADING_WIDTH}}", _HEADING_STYLES.get(heading, "bold"))
            shown.append(f"\n{indent}".join(wrapped) + "\n")
        with contextlib.suppress(OSError):
            self._console.print(shown, soft_wrap=True)

    def show(self, panel: Panel, is_final: bool) -> None:
        from rich.text import Text

        lines = []
        for caption, table in panel:
            heading, *rows = (Text(line) for line in table.lines(self._console.width))
            heading.stylize("bold")
            for row, status in zip(rows, table.statuses, strict=False):
                row.highlight_words([status.value], _STATUS_STYLES[status])
            lines += [Text(printable(caption), style="bold"), heading, *rows]
        shown = Text("\n").join(lines)
        with contextlib.suppress(OSError):
            if is_final:
                self.close()
                self._console.print(shown, end="\n\n", soft_wrap=True)
            else:
                self._live.start()
                self._live.update(shown, refresh=True)

    def show_line(self, text: str) -> None:
        from rich.text import Text

        with contextlib.suppress(OSError):
            self._live.start()
            self._live.update(Text(printable(text)), refresh=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()
