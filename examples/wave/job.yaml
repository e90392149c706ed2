# A JAX program, not a model: the 2-D wave equation, sharded over every device of the node.
# Try --replicas 8 for eight virtual devices, or --set tpu.type=v4-16 for a slice of two hosts.
name: wave
script:
  run: python wave_equation.py --cells 128 256 512
  requirements: requirements.txt
tpu: {type: v5litepod-4, spot: true}
budget: {hours: 1, usd: 5}
