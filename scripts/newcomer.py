#!/usr/bin/env python3
"""Follow the README and the tutorial in a new crate outside the checkout, and compare what they print."""

import argparse
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
LONGEST_FIRST_JOB = 25


def shell(script: str, folder: Path) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "BATCH": str(ROOT), "CARGO_TARGET_DIR": str(TARGET / "newcomer"), "CARGO_PROFILE_DEV_DEBUG": "false"}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {problem}")


def blocks(page: Path) -> list[tuple[str, str]]:
    return re.findall(r"^```(\w+)\S*\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def unpack(into: Path) -> Path:
    """Has cargo take our packages from there, as it would from a registry. Returns the one that users name."""
    names = re.findall(r'^(?:batch = \{ package = ")?(batch-\w+)', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)
    subprocess.run(["cargo", "package", "--quiet", "--no-verify", "--allow-dirty", *(f"--package={name}" for name in names)], cwd=ROOT, check=True)
    folders = {}
    for name in names:
        crate = max((TARGET / "package").glob(f"{name}-[0-9]*.crate"), key=os.path.getmtime)
        with tarfile.open(crate) as archive:
            archive.extractall(into)
        folders[name] = into / crate.stem
    (into / ".cargo").mkdir()
    (into / ".cargo" / "config.toml").write_text("[patch.crates-io]\n" + "".join(f'{name} = {{ path = "{path}" }}\n' for name, path in folders.items()))
    return folders["batch-dsl"]


def follow(page: Path, crate: Path) -> None:
    """A block of Rust is the program. In a console's block, `…` stands for any text, and a command fails only if it shows an error."""
    for language, text in blocks(page):
        if language == "rust":
            (crate / "src" / "main.rs").write_text(text, encoding="utf-8")
        for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else []:
            command, *shown = session.splitlines()
            ran = shell(command, crate)
            said = f"{page.name}: `{command}` exited with {ran.returncode}, and printed:\n{ran.stdout}"
            require((ran.returncode != 0) == any(line.startswith("error") for line in shown), said)
            require(not command.startswith("cat ") or ran.stdout.splitlines() == shown, said)
            for line in shown:
                pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in line.split("…"))
                require(any(re.search(pattern, " ".join(printed.split())) for printed in ran.stdout.splitlines()), f"{said}and not:\n{line}")
    print(f"{page.name} holds.", flush=True)


def main() -> None:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("source", choices=["git", "packages"], help="the last commit by its URL, or what `cargo package` makes")
    cli.add_argument("--newest", action="store_true", help="with the newest dependencies, and not those of Cargo.lock")
    args = cli.parse_args()
    readme = blocks(ROOT / "README.md")
    install = next(text for _, text in readme if "cargo new" in text)
    require(next(text for language, text in readme if language == "rust").count("\n") <= LONGEST_FIRST_JOB, "the first job has grown too long")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        (folder / "checkout").mkdir()
        if args.source == "packages":
            install = install.replace('--git "file://$BATCH"', f"--path {unpack(folder)}")
        installed = shell(install.replace("BATCH=$PWD", ":"), folder / "checkout")
        require(installed.returncode == 0, installed.stdout)
        crate = folder / "payments"
        if not args.newest:
            shutil.copy(ROOT / "Cargo.lock", crate)
        follow(ROOT / "README.md", crate)
        for stored in crate.glob("batch.db*"):
            stored.unlink()
        follow(ROOT / "docs" / "tutorial.md", crate)


if __name__ == "__main__":
    main()
