"""Tiny pretrained models with random weights, in the folders that transformers would save, and data for them."""

import json
import random
from itertools import pairwise

import ml_dtypes
import numpy as np
import tokenizers
from safetensors.numpy import save_file

CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
THINGS = {"printer": "paper", "laptop": "battery", "router": "cable", "screen": "plug", "phone": "charger"}
FILLERS = ["since today", "again", "after the update", "at home", "in the office", "as I told you", "once more"]
PIXELS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
VOCABULARY, WIDTH, INNER, HEADS, DEPTH, POSITIONS = 400, 32, 48, 4, 1, 128


def complaint(rng, thing):
    return f"my {thing} fails {' '.join(rng.choices(FILLERS, k=rng.randint(1, 4)))} {rng.randrange(1000)}"


def chats(count, seed=0):
    """JSON Lines. The answer follows from the thing that fails."""
    rng, lines = random.Random(seed), []
    for thing in rng.choices(list(THINGS), k=count):
        turns = {"user": complaint(rng, thing), "assistant": f"check the {THINGS[thing]}"}
        lines.append(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns.items()]}))
    return "\n".join(lines) + "\n"


def tickets(count):
    """A CSV whose `part` and `price` follow from its `message`."""
    rng = random.Random(0)
    things = rng.choices(list(THINGS), k=count)
    return "message,part,price\n" + "".join(f"{complaint(rng, it)},{THINGS[it]},{len(THINGS[it])}.5\n" for it in things)


def language_model(folder, architecture="llama", template=CHATML, dtype=ml_dtypes.bfloat16, **changes):
    config = {"model_type": architecture, "vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 2}
    if architecture == "gpt2":
        config |= {"n_layer": DEPTH, "n_head": HEADS, "n_embd": WIDTH, "n_positions": POSITIONS, "resid_pdrop": 0.1}
    else:
        config |= _sizes() | {"num_key_value_heads": 2, "head_dim": WIDTH // HEADS, "tie_word_embeddings": True}
        config |= {"rope_theta": 1e4, "rms_norm_eps": 1e-5, "sliding_window": None, "attention_dropout": 0.0}
    config |= changes
    _save(folder, config, _gpt2() if architecture == "gpt2" else llama_shapes(config), dtype)
    _tokenizer(["<|endoftext|>", "<|im_start|>", "<|im_end|>"]).save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": template}))
    return folder


def encoder(folder, architecture="bert"):
    """Or roberta, or xlm-roberta."""
    types = 2 if architecture == "bert" else 1
    shapes = {"embeddings.word_embeddings.weight": (VOCABULARY, WIDTH)} | _norm("embeddings.LayerNorm")
    shapes |= {"embeddings.position_embeddings.weight": (POSITIONS, WIDTH)}
    shapes |= {"embeddings.token_type_embeddings.weight": (types, WIDTH)}
    shapes |= _blocks("encoder", "self", ["attention.output.LayerNorm", "output.LayerNorm"])
    config = {"model_type": architecture, "vocab_size": VOCABULARY, "type_vocab_size": types, "pad_token_id": 2 - types}
    _save(
        folder,
        config | _sizes() | {"hidden_dropout_prob": 0.1, "layer_norm_eps": 1e-5 if types == 1 else 1e-12},
        shapes,
    )
    tokenizer = _tokenizer(["[PAD]", "[CLS]", "[SEP]"])
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def vision_transformer(folder):
    shapes = {"vit.embeddings.cls_token": (1, 1, WIDTH), "vit.embeddings.position_embeddings": (1, 5, WIDTH)}
    shapes |= {"vit.embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 8, 8)} | _norm("vit.layernorm")
    shapes |= {"vit.embeddings.patch_embeddings.projection.bias": (WIDTH,)} | _dense("classifier", WIDTH, 1000)
    shapes |= _blocks("vit.encoder", "attention", ["layernorm_before", "layernorm_after"])
    config = {"model_type": "vit", "image_size": 16, "patch_size": 8, "qkv_bias": True, "layer_norm_eps": 1e-12}
    _save(folder, config | _sizes() | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}, shapes)
    (folder / "preprocessor_config.json").write_text(json.dumps(PIXELS))
    return folder


def resnet(folder):
    def convolution(name, inputs, outputs, side):
        norms = {
            f"{name}.normalization.{part}": (outputs,) for part in ("weight", "bias", "running_mean", "running_var")
        }
        return norms | {f"{name}.convolution.weight": (outputs, inputs, side, side)}

    shapes, sizes = convolution("resnet.embedder.embedder", 3, 4, 7), [4, 256, 16, 24, 32]
    for stage, (inputs, outputs) in enumerate(pairwise(sizes)):
        block, inner = f"resnet.encoder.stages.{stage}.layers.0", outputs // 4
        shapes |= convolution(f"{block}.shortcut", inputs, outputs, 1)
        for at, each in enumerate([(inputs, inner, 1), (inner, inner, 3), (inner, outputs, 1)]):
            shapes |= convolution(f"{block}.layer.{at}", *each)
    config = {"model_type": "resnet", "layer_type": "bottleneck", "embedding_size": 4, "hidden_sizes": sizes[1:]}
    _save(folder, config | {"depths": [1] * 4}, shapes)
    (folder / "preprocessor_config.json").write_text(json.dumps(PIXELS | {"size": {"shortest_edge": 16}}))
    return folder


def llama_shapes(config):
    """Also of Mistral and Qwen."""
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    block = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    block |= {f"mlp.{name}_proj.weight": (inner, width) for name in ("gate", "up")}
    block |= {"mlp.down_proj.weight": (width, inner), "self_attn.o_proj.weight": (width, queries)}
    for name, size in ("q", queries), ("k", keys), ("v", keys):
        block[f"self_attn.{name}_proj.weight"] = (size, width)
        if config["model_type"] == "qwen2":
            block[f"self_attn.{name}_proj.bias"] = (size,)
    if config["model_type"] == "qwen3":
        block |= {f"self_attn.{name}_norm.weight": (head,) for name in "qk"}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    layers = range(config["num_hidden_layers"])
    return shapes | {f"model.layers.{at}.{name}": shape for at in layers for name, shape in block.items()}


def _gpt2():
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (POSITIONS, WIDTH)} | _norm("ln_f")
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for at in range(DEPTH):
        shapes |= _norm(f"h.{at}.ln_1") | _norm(f"h.{at}.ln_2")
        for name, (inputs, outputs) in sizes.items():
            shapes[f"h.{at}.{name}.weight"] = (inputs * WIDTH, outputs * WIDTH)
            shapes[f"h.{at}.{name}.bias"] = (outputs * WIDTH,)
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def _sizes():
    sizes = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_attention_heads": HEADS}
    return sizes | {"num_hidden_layers": DEPTH, "max_position_embeddings": POSITIONS}


def _blocks(prefix, attention, norms):
    block = _dense("intermediate.dense", WIDTH, INNER) | _dense("output.dense", INNER, WIDTH)
    for name in (f"{attention}.query", f"{attention}.key", f"{attention}.value", "output.dense"):
        block |= _dense(f"attention.{name}", WIDTH, WIDTH)
    block |= _norm(norms[0]) | _norm(norms[1])
    return {f"{prefix}.layer.{at}.{name}": shape for at in range(DEPTH) for name, shape in block.items()}


def _dense(name, inputs, outputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _norm(name):
    return {f"{name}.weight": (WIDTH,), f"{name}.bias": (WIDTH,)}


def _save(folder, config, shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    scales = {name: float(len(shape) == 1 and name.endswith(("weight", "var"))) for name, shape in shapes.items()}
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {name: rng.normal(scales[name], 0.15, shape).astype(dtype) for name, shape in shapes.items()}
    save_file(arrays, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def _tokenizer(special):
    tokenizer, level = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    tokenizer.pre_tokenizer, tokenizer.decoder = level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=level.alphabet(), show_progress=False
    )
    words = [*THINGS, *THINGS.values(), *FILLERS, "check the", "fails"]
    tokenizer.train_from_iterator(["user", "assistant", "my", *(f" {word}" for word in words)], trainer)
    return tokenizer
