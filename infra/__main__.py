"""The program that Pulumi.yaml points to."""

from tpuline.infra.stack import declare

declare()
