"""Checks that the manual mentions every exported name, and that its relative links resolve."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# clang-format starts a declaration at namespace scope in column 0, after its template header.
DECLARATION = re.compile(
    r"(?:class|struct|enum class|concept|using) (?:\w+::)*(\w+)"
    r"|(?!template|static_assert)[\w\[][^(=]*?(?:\(\*)?(\w+)\)?(?:\(| =)"
)


def find_exported_names(header: Path) -> Iterator[str]:
    """Names at namespace scope, outside `detail`."""
    namespaces: list[str] = []
    for line in header.read_text(encoding="utf-8").splitlines():
        if opening := re.match(r"namespace (.*?) ?\{", line):
            namespaces.append(opening[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif namespaces and "detail" not in "".join(namespaces):
            yield from (match[1] or match[2] for match in [DECLARATION.match(line)] if match)


def find_undocumented_names() -> Iterator[str]:
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, flags=re.S))
    documented_names = set(re.findall(r"\w+", code))
    for header in sorted(ROOT.glob("include/msgla/**/*.*")):
        for name in sorted(set(find_exported_names(header)) - documented_names):
            yield f"{header}: `{name}` is exported; document it, or move it into `detail`"


def list_anchors(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links() -> Iterator[str]:
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        text = page.read_text(encoding="utf-8")
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                yield f"{page}: the link to {path}#{anchor} is broken"


if __name__ == "__main__":
    sys.exit("\n".join([*find_undocumented_names(), *find_broken_links()]) or 0)
