#!/usr/bin/env python3
"""Checks cudaguard on this machine's first card, which must be otherwise idle, and writes one result file."""

import argparse
import dataclasses
import fnmatch
import json
import platform
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from cases import Case, all_cases
from machine import HERE, Broken, Json, Machine, Skip


def absolute(path: str) -> Path:
    return Path(path).absolute()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"], help="patterns such as 'torch/*' (default: all)")
    parser.add_argument("-o", "--output", type=absolute, default="gpu-suite.json", help="default: %(default)s")
    parser.add_argument("--cudaguard", type=absolute, default=HERE.parent / "bin" / "cudaguard")
    parser.add_argument("--python", action="append", help="where to look for frameworks; may be repeated")
    parser.add_argument("--simulator", type=absolute, help="use this build of the simulated GPU, not a card")
    options = parser.parse_args()
    options.python = [str(absolute(name)) if "/" in name else name for name in options.python or [sys.executable]]
    for pattern in options.cases:
        if not fnmatch.filter(all_cases(), pattern):
            parser.error(f"no case matches {pattern!r}; the cases are {' '.join(all_cases())}")
    return options


def run_case(machine: Machine, case: Case) -> Json:
    if machine.seconds_left() < 45:
        return {"status": "skipped", "reason": "out of time"}
    try:
        comparisons = list(case(machine))
    except Skip as reason:
        return {"status": "skipped", "reason": str(reason)}
    except Exception as error:  # one broken case must not cost the others their turn on the card
        return {"status": "failed", "reason": str(error) if isinstance(error, Broken) else repr(error)}
    differences = [
        f"{each.what}: {each.cudaguard}, but {each.source} gives {each.expected}"
        for each in comparisons
        if not each.agrees
    ]
    return {
        "status": "failed" if differences else "passed",
        "reason": "; ".join(differences),
        "comparisons": [dataclasses.asdict(each) for each in comparisons],
    }


def run_all(machine: Machine) -> "Counter[str]":
    options = machine.options
    results: Json = {}
    report = {
        "cudaguard": machine.output([str(options.cudaguard), "--version"]).strip(),
        "platform": platform.platform(),
        "simulated": machine.simulated,
        "cards": [dataclasses.asdict(card) for card in machine.cards()],
        "cases": results,
    }
    for name, case in all_cases().items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.cases):
            continue
        start = time.monotonic()
        result = run_case(machine, case)
        results[name] = {**result, "seconds": round(time.monotonic() - start, 1)}
        print(f"{result['status']:8}{name:28}{result['reason']}".rstrip(), flush=True)
        # After every case, so that a run that is cut short still leaves its results.
        options.output.write_text(json.dumps(report, indent=1) + "\n")
    return Counter(result["status"] for result in results.values())


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="gpu-suite-") as scratch:
        try:
            counts = run_all(Machine(options, Path(scratch)))
        except (OSError, Broken) as error:
            print(f"gpu-suite: {error}", file=sys.stderr)
            return 2
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped: {options.output}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
