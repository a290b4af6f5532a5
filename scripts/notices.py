"""Prints the licence notices of every crate that the engine and its plugins link on this machine."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(
    r"(licen[cs]e|copying|copyright|notice|unlicense|third.party.licen[cs]es)(?!.*\.rs$)", re.IGNORECASE
)
RULE = "=" * 100

PREFACE = """\
Descant is under the Apache License 2.0. Its binary and plugins also hold the crates below.
They are unchanged, and the source of each is at its address, or from `cargo vendor` in Descant's repository.

This product includes data from the Carnegie Mellon Pronouncing Dictionary, which is freely available at
<http://www.speech.cs.cmu.edu/cgi-bin/cmudict>. Its notice is among those of piper-plus-g2p.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, encoding="utf-8")


def linked_crates() -> list[dict[str, Any]]:
    """`cargo metadata` alone would also list what only tests, build scripts or unused features need."""
    tree = cargo(
        "tree", "--package", "engine", "--edges", "normal,no-proc-macro", "--prefix", "none", "--color", "never"
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    packages = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", "host-tuple"))["packages"]
    return [crate for crate in packages if crate["source"] and (crate["name"], f"v{crate['version']}") in linked]


def notices_of(crate: dict[str, Any]) -> list[str]:
    """At any depth, since some crates carry other projects' code."""
    folder = Path(crate["manifest_path"]).parent
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and any(NOTICE.match(part) for part in path.relative_to(folder).parts)
    ]
    return [path.read_text(encoding="utf-8", errors="replace").strip() for path in files]


def main() -> None:
    lines = [PREFACE]
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for crate in linked_crates():
        name = f"{crate['name']} {crate['version']}"
        lines.append(f"{name}: {crate['license']}, {crate['repository'] or 'no address given'}")
        notices = notices_of(crate)
        if not notices:
            lines.append(f"    It comes with no notice. Its authors: {', '.join(crate['authors']) or 'not named'}")
        for notice in dict.fromkeys(notices):
            holders[notice].append(name)
    for notice, names in holders.items():
        lines += ["", RULE, ", ".join(names), RULE, "", notice]
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
