"""What a job's `tpu` or `machine` section comes to: its API, zones, runtime and price, or why it cannot be rented."""

from tpuline.cloud.catalog.accelerators import ACCELERATORS, MACHINES, Accelerator, accelerator, tpu_type
from tpuline.cloud.catalog.regions import PRICES, known_zones, region_of
from tpuline.job.errors import BadInput, suggest
from tpuline.job.tpu import Api, Budget, Tpu


def api_of(tpu: Tpu) -> Api:
    return tpu.api or ("tpu" if accelerator(tpu.type).runtime else "compute")


def check_tpu(tpu: Tpu) -> None:
    offered = tpu_type(tpu.type) if tpu.section == "tpu" else _machine_type(tpu.type)
    for zone in tpu.zones:
        if not offered.may_be_in(zone):
            choices = known_zones(tpu.type, region_of(zone)) or offered.zones
            fix = f"Choose {'a zone such as' if offered.machine else 'from:'} {', '.join(choices)}."
            raise BadInput(f"{tpu.section}.zones: '{zone}' does not offer {tpu.type}. {fix}")
    if not offered.rentable:
        raise BadInput(
            f"tpu.type: {tpu.type} has {offered.hosts} hosts. The TPU API has no TPU7x, and Compute Engine makes such "
            "a slice only as a managed instance group, which tpuline does not rent: on spot or reserved capacity it "
            "takes no time limit. Choose tpu7x-8, or a slice of v6e or v5p."
        )
    (_check_on_compute if api_of(tpu) == "compute" else _check_on_tpu_api)(tpu, offered)
    if tpu.flex and not offered.flex_zones:
        raise BadInput(
            f"{tpu.section}.flex: Flex-start is for GPUs, and for TPUs from v5e on, not for {tpu.type}. Use `spot`."
        )


def _machine_type(name: str) -> Accelerator:
    tpus = {known.instance.machine_type: known.name for known in ACCELERATORS.values() if known.instance}
    if name in ACCELERATORS or name in tpus:
        raise BadInput(f"machine.type: {name} is a TPU. Write `tpu: {{type: {tpus.get(name, name)}}}` in its place.")
    if name not in MACHINES:
        raise BadInput(f"machine.type: tpuline knows no machine type '{name}'. {suggest(name, MACHINES)}")
    return MACHINES[name]


def _check_on_tpu_api(tpu: Tpu, offered: Accelerator) -> None:
    if not offered.runtime:
        raise BadInput(f"tpu.api: the TPU API has no {tpu.type}. Set it to compute, or leave it out.")
    if tpu.disk_gb:
        raise BadInput("tpu.disk_gb: the TPU API's disks have one size. Remove it, or set tpu.api to compute.")
    for zone in tpu.zones if tpu.flex and offered.flex_zones else ():
        if zone not in offered.flex_zones:
            choices = ", ".join(offered.flex_zones)
            raise BadInput(f"tpu.zones: '{zone}' has no Flex-start for {tpu.type}. Choose from: {choices}.")
    if tpu.after == "stop" and offered.hosts > 1:
        raise BadInput(f"tpu.after: {tpu.type} has several hosts, and cannot be stopped. Choose delete or keep.")
    if tpu.after == "stop" and tpu.interruptible:
        raise BadInput(
            "tpu.after: Google does not restart a spot or preemptible node, so it cannot be stopped. "
            "Choose delete or keep, or declare the node on demand."
        )


def _check_on_compute(tpu: Tpu, offered: Accelerator) -> None:
    if not offered.instance:
        choices = ", ".join(name for name, known in ACCELERATORS.items() if known.instance)
        raise BadInput(
            f"tpu.api: through Compute Engine tpuline rents only TPUs of one host, from v5p on: {choices}. "
            f"For {tpu.type}, leave tpu.api out."
        )
    refusals = {
        "preemptible": "Compute Engine sets no time limit on a preemptible machine. Use `spot: true`.",
        "queued": "Compute Engine has no queued resources. To wait for capacity there, use `flex: true`.",
        "node": "only a node of the TPU API can be declared. Remove the key, so that each run rents its own.",
    }
    for key, reason in refusals.items():
        if getattr(tpu, key):
            raise BadInput(f"tpu.{key}: {reason}")
    if offered.machine and not offered.machine.on_demand and (tpu.fall_back or not (tpu.spot or tpu.flex)):
        raise BadInput(
            f"machine.type: Google does not sell {tpu.type} on demand. Set `spot` or `flex`, and leave out `fall_back`."
        )


def zones_for(tpu: Tpu) -> list[str]:
    offered = accelerator(tpu.type)
    return list(dict.fromkeys(tpu.zones)) or [(offered.flex_zones if tpu.flex else offered.zones)[0]]


def hourly_price(tpu: Tpu, budget: Budget, zone: str, spot: bool) -> float:
    """What a budget counts: the job's own price, or else the list's."""
    own = budget.spot_hourly_usd if spot else budget.hourly_usd
    if usd := own or accelerator(tpu.type).hourly(zone, spot, tpu.flex) or budget.hourly_usd:
        return usd
    known = f"{tpu.type} in {', '.join(PRICES[tpu.type])}" if tpu.type in PRICES else ", ".join(PRICES)
    raise BadInput(
        f"budget.hourly_usd: no price is known for {tpu.type} in {region_of(zone)}, so the budget could not count it. "
        f"Set this key to Google's price for an hour of the whole machine. Prices are known for {known}."
    )


def dearest_price(tpu: Tpu, budget: Budget) -> float:
    """Over the zones and tiers that a run may come to."""
    tiers = {tpu.interruptible, tpu.interruptible and not tpu.fall_back}
    return max(hourly_price(tpu, budget, zone, spot) for zone in zones_for(tpu) for spot in tiers)


def runtime_of(tpu: Tpu) -> str:
    """A runtime version of the TPU API, or the path of an image. A bare family lies beside the type's own."""
    offered = accelerator(tpu.type)
    if api_of(tpu) == "tpu" or not offered.instance:
        return tpu.runtime or offered.runtime
    image = tpu.runtime or offered.instance.image
    return image if "/" in image else f"{offered.instance.image.rpartition('/')[0]}/{image}"
