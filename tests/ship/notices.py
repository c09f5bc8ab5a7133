"""Prints the licences of the crates that are linked into reyn for a target: notices.py TARGET."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
LICENCE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)

Package = dict[str, Any]


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=CHECKOUT, text=True)


def linked_packages(target: str) -> list[Package]:
    """Leaves out reyn's own crates, and those that serve only the build or the tests."""
    edges = "--edges=normal,no-proc-macro"
    tree = cargo("tree", "--package=reyn", f"--target={target}", edges, "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={target}"))
    return [
        package
        for package in metadata["packages"]
        if package["source"] and (package["name"], f"v{package['version']}") in linked
    ]


def licence_texts(package: Package) -> list[str]:
    """Looks in every folder, since a crate may hold others' code under licences of their own."""
    root = Path(package["manifest_path"]).parent
    texts = []
    for path in sorted(root.rglob("*")):
        is_licence = any(LICENCE_FILE.match(part) for part in path.relative_to(root).parts)
        if is_licence and path.is_file() and path.suffix != ".rs":
            texts.append(path.read_text(encoding="utf-8", errors="replace").strip())
    return texts


def main(target: str) -> None:
    print("reyn contains these crates. The licence texts that they ship follow the list.\n")
    users_of_text: dict[str, list[str]] = {}
    for package in linked_packages(target):
        name = f"{package['name']} {package['version']}"
        print(f"{name}: {package['license'] or 'see its text'}")
        if package["authors"]:
            print(f"    By {', '.join(package['authors'])}")
        if package["repository"]:
            print(f"    Source: {package['repository']}")
        texts = licence_texts(package)
        if not texts:
            if not package["license"]:
                sys.exit(f"{name} states no licence")
            print("    It ships no text, so the standard text of its licence applies.")
        for text in dict.fromkeys(texts):
            users_of_text.setdefault(text, []).append(name)
    for text, users in users_of_text.items():
        print(f"\n{'=' * 80}\nFor {', '.join(users)}:\n\n{text}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
