#!/usr/bin/env python3
"""Measures a recording: the share of its peak that has a type, and how many of one binary's return
addresses get the same functions, files and lines from llvm-symbolizer.

usage: benches/symbols.py BINARY [OPTIONS FOR memrec report]

DEBUG_FILE names the binary's separate debug file, where llvm-symbolizer would not find it.
"""

import json
import os
import re
import subprocess
import sys
from typing import Any

Json = dict[str, Any]

MEMREC = os.environ.get("MEMREC", "target/release/memrec")


def report(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([MEMREC, "report", "--json", *sys.argv[2:], *arguments]))


def typed_share() -> None:
    rows = report("--by", "type")["rows"]
    total = sum(row["peak"]["bytes"] for row in rows)
    typed = sum(row["peak"]["bytes"] for row in rows if row["type_rule"] and row["key"] != "bytes")
    print(f"typed: {typed / total:.1%} of {total:,.0f} bytes at the peak")


def frames_by_address(module: str) -> dict[int, list[Json]]:
    found = {}
    for row in report("--by", "stack", "--depth", "0", "--raw", "--metric", "allocated")["rows"]:
        frames = []
        for frame in row["stack"]:
            frames.append(frame)
            if not frame["inlined"]:
                if frame["module"] == module:
                    found[frame["address"]] = frames
                frames = []
    return found


def same(ours: Json, theirs: Json) -> bool:
    """The two tools spell qualified names differently, so a function is compared by its own name."""
    own_name = re.findall(r"operator\W*|[^<\[]*", theirs["FunctionName"])[0].rstrip("< ")
    own_name = "closure" if own_name.startswith("{closure") else own_name.removeprefix("__GI_")
    return (
        own_name in (ours["function"] or "")
        and os.path.normpath(ours["file"] or "") == os.path.normpath(theirs["FileName"])
        and (ours["line"] or 0) == theirs["Line"]
    )


def agreement(binary: str) -> None:
    ours = frames_by_address(os.path.basename(os.path.realpath(binary)))
    command = ["llvm-symbolizer", "--output-style=JSON", "--functions=short"]
    command += ["--obj", os.environ.get("DEBUG_FILE", binary)]
    answers = subprocess.check_output(command, input="".join(f"{address - 1}\n" for address in ours), text=True)
    agreed = 0
    for (address, frames), answer in zip(ours.items(), answers.splitlines(), strict=True):
        theirs = json.loads(answer)["Symbol"]
        if len(frames) == len(theirs) and all(map(same, frames, theirs)):
            agreed += 1
        else:
            pair = next((pair for pair in zip(frames, theirs) if not same(*pair)), (len(frames), len(theirs)))
            print(f"{address:#x}: {pair}", file=sys.stderr)
    print(f"agreed: {agreed / len(ours):.2%} ({agreed:,} of {len(ours):,} return addresses)")


if len(sys.argv) < 2:
    sys.exit(__doc__)
typed_share()
agreement(sys.argv[1])
