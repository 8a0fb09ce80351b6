"""Writes BANKING's files for docs/traffic.md.

python -m benchmarks.example_files FOLDER
"""

import sys
from pathlib import Path

from benchmarks.data import trials

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    ((table, log, test),) = trials("banking_10shot", "standard", 0)
    for name, rows in {"train": table, "answers": log, "test": test}.items():
        rows = rows.assign(label=rows["label"].where(rows["is_known"], "unknown"))
        rows[["text", "label"]].to_csv(folder / f"{name}.csv", index=False)
    log[["text"]].to_csv(folder / "log.csv", index=False)
