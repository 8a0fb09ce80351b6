"""Small files that change only when later stages must run again, for what DVC can't watch."""

from pathlib import Path

from research.params import write_checksums
from stages.params import Params, run_stage

CHECKSUMS = Path("data/checksums")


def main(params: Params) -> None:
    write_checksums(CHECKSUMS, encoder=params.run.train.encoder, archive=params.annotate.archive)
    # If `annotate` watched run.methods itself, it would start over for every added method.
    (CHECKSUMS / "needs_roles.txt").write_text(f"{params.run.needs_roles}\n")


if __name__ == "__main__":
    run_stage(main)
