"""The train step: lease a TPU, hand it the work, follow it, recover, and give it back."""

from tpuline.cloud.clients import Apis
from tpuline.cloud.clock import Clock
from tpuline.cloud.startup import node_metadata
from tpuline.components.run import Run
from tpuline.components.train.controller import Controller


def train(run: Run) -> str:
    def metadata(node: str) -> dict[str, str]:
        return node_metadata(run.bucket.url, node, run.plan.tpuline)

    receipt = run.record().receipt
    Controller(run, Apis(run.site), Clock(), receipt, metadata).train()
    work = "ran" if run.plan.job.script else f"{receipt.steps:,} steps"
    device = f" on {receipt.device}" if receipt.device else ""
    return work + device + (f", in {receipt.attempts} attempts" if receipt.attempts > 1 else "")
