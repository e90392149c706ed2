"""How much training survives preemption, in simulation. docs/benchmarks.md has the method."""

import argparse

from benchmarks.figures import report
from tests.support.simulation import kept_shares

TIMES = {"provisioning": 180, "booting": 180, "compiling": 60, "uploading": 30, "deleting": 60}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    kept, billed = kept_shares(parser.parse_args().runs, hours=24, **TIMES)
    report("training time kept, with a preemption every 2 hours (simulated)", 100 * kept, "%", at_least=95)
    report("billed time that went into kept training (simulated)", 100 * billed, "%")


if __name__ == "__main__":
    main()
