#!/usr/bin/env python3
"""Prints the library's public API, an item a line, from the pages that `cargo doc` has built."""

import argparse
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
# The compiler's other automatic traits come and go with its version.
PROMISED_AUTOMATIC = re.compile(r"\b(Send|Sync) for ")


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|<a href=\"#\" class=\"tooltip\".*?</a>", "", markup)
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).split())
    return re.sub(r"(?<=[(<]) |,? (?=\))|,$", "", text)


def section(page: str, name: str) -> str:
    return page.partition(f'<h2 id="{name}"')[2].partition("<h2 id=")[0]


def lines_of(page: str) -> Iterator[str]:
    yield from map(plain, DECLARATION.findall(page))
    # A method's examples have headings too, so this section is cut by what follows it.
    own = page.partition('<h2 id="implementations"')[2]
    own = re.split(r'<h2 id="(?:trait|synthetic|blanket|deref)-', own)[0]
    for level, header in HEADER.findall(own):
        yield ("    " if level == "4" else "") + plain(header)
    for name in ("trait-implementations", "implementors"):
        for level, header in HEADER.findall(section(page, name)):
            if level == "3" and "StructuralPartialEq" not in header:
                yield plain(header)
            elif plain(header).startswith("type "):
                yield "    " + plain(header)
    for _, header in HEADER.findall(section(page, "synthetic-implementations")):
        if PROMISED_AUTOMATIC.search(plain(header)):
            yield plain(header).partition(" where ")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="usually target/doc/resurge")
    root: Path = parser.parse_args().pages
    index = root / "all.html"
    if not index.exists():
        sys.exit(f"error: there is no {index}\n  try: cargo doc --no-deps --package resurge")
    items = re.findall(r'<li><a href="([^"#]+\.html)">([^<]+)</a>', index.read_text())
    for link, name in sorted(items, key=lambda item: item[1]):
        print(f"== resurge::{name}")
        print(*lines_of((root / link).read_text()), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
