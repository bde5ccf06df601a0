#!/usr/bin/env python3
"""Time a new user's crate: a cold build with the default features, and `cargo check` after editing one step of 50."""

import re
import shutil
import statistics
import tempfile
from pathlib import Path

from harness import ROOT, output, timed

STEPS = 50
DEPENDENCIES = f"""[dependencies]
batch = {{ package = "batch-dsl", path = "{ROOT / 'batch'}" }}
serde = {{ version = "1", features = ["derive"] }}
"""
OWN_PACKAGES = ["batch-core", "batch-cron", "batch-dsl", "batch-io", "batch-macros", "batch-ops", "batch-sql", "newcomer"]


def with_more_steps(program: str, chunk: int) -> str:
    """The README's program, with its step and job copied."""
    step_and_job = program[program.index("#[step") : program.index("fn main")]
    copies = (step_and_job.replace("_payments", f"_payments_{number}") for number in range(1, STEPS))
    return program.replace("chunk = 500", f"chunk = {chunk}") + "".join(copies)


def main() -> None:
    program = re.findall(r"```rust\S*\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as folder:
        manifest, source = Path(folder, "Cargo.toml"), Path(folder, "src", "main.rs")
        source.parent.mkdir()
        manifest.write_text('[package]\nname = "newcomer"\nedition = "2024"\n' + DEPENDENCIES)
        source.write_text(program)
        shutil.copy(ROOT / "Cargo.lock", folder)

        def cargo(*words: str) -> float:
            return timed(["cargo", *words, "--manifest-path", manifest, "--target-dir", Path(folder, "target")])[0]

        output("cargo", "fetch", "--manifest-path", manifest)
        cold = cargo("build")
        cargo("clean", *(f"--package={name}" for name in OWN_PACKAGES))
        print(f"A cold build takes {cold:.0f} s. With the dependencies built, batch and the program take {cargo('build'):.0f} s.", flush=True)
        checks = []
        for chunk in range(1, 7):
            source.write_text(with_more_steps(program, chunk))
            checks.append(cargo("check"))
        print(f"`cargo check` after editing one step of {STEPS} takes {statistics.median(checks[1:]):.1f} s.")


if __name__ == "__main__":
    main()
