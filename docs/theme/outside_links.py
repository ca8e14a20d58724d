"""A MkDocs hook. The site holds only docs/, so a link to another file of the repository becomes that file's path."""

import logging
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
log = logging.getLogger("mkdocs.hooks.outside_links")


def on_page_markdown(markdown, *, page, **_):
    def as_path(link):
        text, path = link.groups()
        if not (ROOT / path).exists():
            log.warning("%s links to %s, which does not exist.", page.file.src_uri, path)
        return f"`{path}`" if path.endswith(text.strip("`")) else f"{text} (`{path}` in the repository)"

    return re.sub(r"\[([^\[\]]+)\]\(\.\./([^)#]+)[^)]*\)", as_path, markdown)
