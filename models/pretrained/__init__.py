"""Pretrained models: KerasHub's architectures, with weights that are read from safetensors one at a time."""
