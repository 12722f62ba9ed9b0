"""Make a site of pages that are written to be read in the repository. `mkdocs.yml` names this file.

The README becomes the home page. A file outside docs/ that a page links to, such as a result or an
example, is copied into the site as text.
"""

import logging
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks")

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
# The target of a link to a file, without its anchor or title; the rest of the link; and its text.
LINK = re.compile(r"\[(?P<text>[^\[\]]*)\]\((?P<target>(?!https?:)[^\s)#]+)(?P<rest>[^)]*)\)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the README as the home page."""
    readme = (ROOT / "README.md").read_text().replace('src="docs/', 'src="')
    files.append(File.generated(config, "index.md", content=readme))


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point each link at the site's copy of its target."""
    folder = (DOCS / page.file.src_uri).parent
    written_in = ROOT if page.file.src_uri == "index.md" else folder

    def relink(link: re.Match[str]) -> str:
        target, rest = (written_in / link["target"]).resolve(), link["rest"]
        if not target.exists():
            log.warning(f"{page.file.src_uri} links to {link['target']}, which does not exist.")
            return link[0]
        if target.is_dir():
            return link["text"]
        if target == ROOT / "README.md":
            target = DOCS / "index.md"
        elif not target.is_relative_to(DOCS):
            copy = f"files/{target.relative_to(ROOT).as_posix()}.txt"
            if files.get_file_from_path(copy) is None:
                files.append(File.generated(config, copy, abs_src_path=str(target)))
            target, rest = DOCS / copy, ""
        return f"[{link['text']}]({Path(os.path.relpath(target, folder)).as_posix()}{rest})"

    return LINK.sub(relink, markdown)
