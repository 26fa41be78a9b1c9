"""Cost: the tokens billed for each turn of one long chat, when a repeated prefix costs a tenth.

python -m benchmarks.cost DATA_DIR
"""

import argparse
from pathlib import Path

from benchmarks.peers.langchain import TrimMessages
from benchmarks.suites import filler
from contextmode import Policy
from contextmode.evaluate import replay


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--budget", type=int, default=8000)
    parser.add_argument("--policy", type=Path, help="a TOML file to use in place of the default policy")
    options = parser.parse_args()
    policy = (Policy.from_toml(options.policy) if options.policy else Policy()).replace(
        max_tokens=options.budget
    )
    systems = {"contextmode": policy, "trim_messages": TrimMessages(options.budget)}
    report = replay(filler(options.data), systems, probes=[])
    ours, theirs = report.values()
    print(report)
    ratio = ours.billed_tokens / theirs.billed_tokens
    print(f"Over {len(ours.turns)} turns, contextmode bills {ratio:.2f} as much as trim_messages.")


if __name__ == "__main__":
    main()
