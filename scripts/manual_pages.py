"""MkDocs hooks that give the site the repository's layout, so that the same links work in both."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"\[(?P<text>[^][]*)\]\((?P<target>[\w./-]+)\)")
# For those who open a page of the reference on a git host.
_NOTICE = re.compile(r"^> This page is generated.*\n", re.MULTILINE)
_LANGUAGES = {".py": "python", ".yaml": "yaml", ".toml": "toml"}


@event_priority(100)
def on_files(files: Files, config: MkDocsConfig) -> None:
    """Move the pages to docs/, with the READMEs above them."""
    names = [file.name for file in ROOT.glob("README*.md")]
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
        names.append(f"docs/{file.src_uri}")
    for name in names:
        files.append(_file(name, config))
    for page in files.documentation_pages():
        page.content_string = _with_linked_files(page, files, config)


def on_page_content(html: str, **_: object) -> str:
    """Git hosts drop the backslash of a table's escaped `|` inside code too."""
    return re.sub(r"<td.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)


def _file(name: str, config: MkDocsConfig) -> File:
    return File(name, str(ROOT), config.site_dir, config.use_directory_urls)


def _with_linked_files(page: File, files: Files, config: MkDocsConfig) -> str:
    """Add the repository's files that a page links to. Code gets a page, and a folder none."""

    def link(match: re.Match[str]) -> str:
        name = posixpath.normpath(posixpath.join(posixpath.dirname(page.src_uri), match["target"]))
        path = ROOT / name
        if path.is_dir():
            return match["text"]
        if files.get_file_from_path(name) or not path.is_file():
            return match[0]
        if path.suffix not in _LANGUAGES:
            files.append(_file(name, config))
            return match[0]
        if not files.get_file_from_path(f"{name}.md"):
            code = f"# {name}\n\n````{_LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}````\n"
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, f"{name}.md", content=code, inclusion=hidden))
        return f"[{match['text']}]({match['target']}.md)"

    return _LINK.sub(link, _NOTICE.sub("", page.content_string))
