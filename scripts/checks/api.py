#!/usr/bin/env python3
"""Compares the public API, read from the pages that `cargo doc` has built, with engine/api.txt.

Each field, variant, method and implementation has a line that names its owner, so an addition to
the API only adds lines. The file begins with the released lines, which a digest holds in place.
"""

import argparse
import hashlib
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LISTING = Path(__file__).resolve().parents[2] / "engine/api.txt"
END_OF_RELEASED = "# Added since the last release\n"
# The SHA-256 of the lines above END_OF_RELEASED. It changes when a release moves that line.
RELEASED_DIGEST = "665e300e76b5f33f437888881da383baccf6607bcf9ab97d50b8004624d70d02"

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


def documented(root: Path) -> list[str]:
    index = root / "all.html"
    if not index.exists():
        sys.exit(f"error: there is no {index}\n  try: cargo doc --no-deps --package resurge")
    for module in root.rglob("index.html"):
        if 'id="reexports"' in module.read_text("utf-8"):
            sys.exit(f"error: {module} has a re-export without a page\n  try: #[doc(inline)] on it")
    items = re.findall(r'<li><a href="([^"#]+\.html)">([^<]+)</a>', index.read_text("utf-8"))
    return [
        f"{name}: {line}"
        for link, name in sorted(items, key=lambda item: item[1])
        for line in lines_of((root / link).read_text("utf-8"))
    ]


def without(lines: list[str], others: list[str]) -> list[str]:
    return [line for line in lines if line not in others]


def complaint(lines: list[str], problem: str, remedy: str) -> list[str]:
    return [f"error: {problem}:", *lines, f"  try: {remedy}"] if lines else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="usually target/doc/resurge")
    parser.add_argument("--update", action="store_true", help="rewrite the unreleased lines")
    options = parser.parse_args()

    released, _, listed = LISTING.read_text("utf-8").partition(END_OF_RELEASED)
    if hashlib.sha256(released.encode()).hexdigest() != RELEASED_DIGEST:
        sys.exit(f"error: the released lines of {LISTING} have changed\n  try: restore them")
    actual = documented(options.pages)
    kept = released.splitlines()
    lost = [f"- {line}" for line in without(kept, actual)]
    errors = complaint(lost, "released API has changed", "put it back, since programs rely on it")

    added = without(actual, kept)
    if options.update and not lost:
        listed = "".join(f"{line}\n" for line in added)
        LISTING.write_text(released + END_OF_RELEASED + listed, "utf-8")
    differences = [f"+ {line}" for line in without(added, listed.splitlines())]
    differences += [f"- {line}" for line in without(listed.splitlines(), added)]
    remedy = f"if users are meant to see this, {sys.argv[0]} {options.pages} --update"
    errors += complaint(differences, f"the public API differs from {LISTING}", remedy)
    if errors:
        sys.exit("\n".join(errors))
    print(f"the API has all {len(kept)} released lines, and {len(added)} new ones")


if __name__ == "__main__":
    main()
