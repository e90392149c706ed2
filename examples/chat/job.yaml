# Teaches a small chat model one shop's answers. Then try:
#   tpuline predict chat --prompt "My kettle came broken." --temperature 0
# Data: 150 made-up support tickets. Model: SmolLM2-135M-Instruct (Hugging Face, Apache-2.0), a download of 270 MB.
name: chat
data: {kind: chat, source: tickets.jsonl, window: 128}
model: {pretrained: hf://HuggingFaceTB/SmolLM2-135M-Instruct, lora: 8}
train: {steps: 30, batch_size: 1, learning_rate: 0.002}
tpu: {type: v6e-1, spot: true}
budget: {hours: 2, usd: 10}
