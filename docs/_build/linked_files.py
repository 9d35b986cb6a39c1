"""A MkDocs hook: each file outside docs/ that a page links to becomes a page of the site.

So a link such as `../examples/coding_agent.py` works both in the repository and on the site.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
LINK_OUT = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [file for file in files.documentation_pages() if _is_top_level(file)]
    linked = {name for page in pages for name in LINK_OUT.findall(page.content_string)}
    for name in sorted(linked):
        path = ROOT / name
        listing = f"# {name}\n\n````{path.suffix.removeprefix('.')}\n{path.read_text()}````\n"
        files.append(File.generated(config, f"source/{name}.md", content=listing))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if not _is_top_level(page.file):
        return markdown
    return LINK_OUT.sub(r"](source/\1.md)", markdown)


def _is_top_level(file: File) -> bool:
    """In a subfolder, `../` leads to another page."""
    return "/" not in file.src_uri
