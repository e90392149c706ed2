"""How much training survives preemption, in simulation. No TPU is involved, and no figure depends on the machine.

The product's own controller runs on the tests' simulated cloud and clock: 50 seeded runs of 24 hours of training
each, at the default checkpoint interval. A spot node's life is exponential, with a mean of 2 hours and no notice.
The assumed times, none measured on Google Cloud: 3 minutes to create a node (not billed), 3 minutes to boot and
install, 1 minute to compile, 30 seconds to upload a checkpoint and 1 minute to delete (not billed).
Both shares come from the simulator's own books, and not from the run's receipt.
"""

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
