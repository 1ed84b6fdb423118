#!/usr/bin/env python3
"""Prints the library's public API from the pages that `cargo doc` has built.

Each field, variant, method and implementation has a line that names its owner, so an addition to
the API only adds lines.
"""

import argparse
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
# In a declaration, a member begins on a line that is indented once.
MEMBER_START = re.compile(r"\n    (?!where\b)(?=\w)|(?=#\[)")
# The compiler's other automatic traits come and go with its version.
PROMISED_AUTOMATIC = re.compile(r" (Send|Sync) for ")


def text_of(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup)
    text = html.unescape(re.sub(r"<[^>]+>", "", re.sub(r"</?div", r" \g<0>", markup)))
    return re.sub(r"// .*|/\* private fields \*/", "", text)


def one_line(text: str) -> str:
    """Undoes the wrapping of long lines."""
    return re.sub(r"(?<=\() |,? (?=\))|,(?= [{}])|[,;]$", "", " ".join(text.split()))


def declared(page: str) -> Iterator[str]:
    head, _, body = text_of(DECLARATION.findall(page)[0]).partition("{")
    yield one_line(head)
    for member in MEMBER_START.split(body.rpartition("}")[0]):
        if member.strip():
            yield one_line(member)


def implemented(page: str, section: str) -> Iterator[tuple[str, str]]:
    """Gives each `impl` of a section with "", and then with each of its members."""
    after = page.partition(f'<h2 id="{section}" class="section-header"')[2]
    block = ""
    for level, markup in HEADER.findall(re.split(r'<h2 [^>]*class="section-header"', after)[0]):
        line = one_line(text_of(markup))
        block = line if level == "3" else block
        yield block, "" if level == "3" else line


def lines_of(page: str) -> Iterator[str]:
    yield from declared(page)
    for block, member in implemented(page, "implementations"):
        if member:
            yield f"{block} {{ {member} }}"
    for section in ("trait-implementations", "foreign-impls", "implementors"):
        for block, member in implemented(page, section):
            if member.startswith("type "):
                yield f"{block} {{ {member} }}"
            elif not member and "StructuralPartialEq" not in block:
                yield block
    for block, _ in implemented(page, "synthetic-implementations"):
        if PROMISED_AUTOMATIC.search(block):
            yield block


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="usually target/doc/resurge")
    root: Path = parser.parse_args().pages
    index = root / "all.html"
    if not index.exists():
        sys.exit(f"error: there is no {index}\n  try: cargo doc --no-deps --package resurge")
    items = re.findall(r'<li><a href="([^"#]+\.html)">([^<]+)</a>', index.read_text("utf-8"))
    for link, name in sorted(items, key=lambda item: item[1]):
        for line in lines_of((root / link).read_text("utf-8")):
            print(f"{name}: {line}")


if __name__ == "__main__":
    main()
