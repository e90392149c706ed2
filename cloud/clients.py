"""A stack's clients: the providers, which rent out nodes, and the queue, which holds their deadlines."""

from functools import cache, partial

from tpuline.cloud.providers import open_provider
from tpuline.cloud.tasks import TaskQueue
from tpuline.job.documents.deployment import Deployment


class Apis:
    """Each client is loaded when it is first used."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.provider = cache(partial(open_provider, deployment=deployment))
        self.queue = TaskQueue(deployment)
