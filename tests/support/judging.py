"""Runs in the environment that judge.py makes, and knows nothing of tpuline."""

import json
import sys
import time

import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

IGNORED = -100


def language(folder, chat, texts, prompt=None):
    """Each text's tokens, the mean loss over those that count, and the likeliest 8 after the prompt's."""
    tokenizer, model = _language_model(folder)
    examples = [_example(tokenizer, chat, text) for text in texts]
    nats = count = 0
    with torch.no_grad():
        for ids, labels in examples:
            counted = sum(label != IGNORED for label in labels[1:])
            nats += model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * counted
            count += counted
        written = prompt and model.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0].tolist()
    return {"tokens": [ids for ids, _ in examples], "loss": nats / count, "written": written and written[len(prompt) :]}


def features(folder, inputs):
    """An encoder's mean over its tokens, a ViT's first, or a ResNet's mean over its places."""
    with torch.no_grad():
        given = {name: torch.tensor(values) for name, values in inputs.items()}
        hidden = AutoModel.from_pretrained(folder, dtype=torch.float32)(**given).last_hidden_state
    if (mask := given.get("attention_mask")) is None:
        return (hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))).tolist()
    return ((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).tolist()


def speed(folder, texts, batch, how, rank):
    """LoRA on the attention's matrices. Tokens a second, by the wall and by the CPU, and the share of padding."""
    import peft

    tokenizer, model = _language_model(folder)
    matrices = ["q_proj", "k_proj", "v_proj", "o_proj"]
    model = peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=matrices))
    examples = [dict(zip(("input_ids", "labels"), _example(tokenizer, True, text), strict=True)) for text in texts]
    flattening, padding = transformers.DataCollatorWithFlattening(), transformers.DataCollatorForSeq2Seq(tokenizer)
    return _timed(model, examples, batch, how, flattening if how == "packed" else padding, use_cache=False)


def encoder_speed(folder, texts, batch, how, window):
    """The same for a classifier of which all weights train."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    examples = [
        {**tokenizer(text, truncation=True, max_length=window), "labels": number % 2}
        for number, text in enumerate(texts)
    ]
    return _timed(model, examples, batch, how, transformers.DataCollatorWithPadding(tokenizer))


def _timed(model, examples, batch, how, collate, **options):
    """A batch is padded to its longest. `sorted` examples pad least, as with the Trainer's `group_by_length`."""
    optimizer = torch.optim.AdamW([weight for weight in model.train().parameters() if weight.requires_grad], fused=True)
    examples = sorted(examples, key=lambda each: len(each["input_ids"])) if how == "sorted" else examples

    def step(chosen):
        inputs = collate(chosen)
        model(**inputs, **options).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return inputs["input_ids"].numel()

    step(examples[:1])
    wall, cpu = time.perf_counter(), time.process_time()
    room = sum(step(examples[first : first + batch]) for first in range(0, len(examples), batch))
    tokens = sum(len(each["input_ids"]) for each in examples)
    return tokens / (time.perf_counter() - wall), tokens / (time.process_time() - cpu), 1 - tokens / room


def _language_model(folder):
    model, found = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not found["missing_keys"], found
    return AutoTokenizer.from_pretrained(folder), model


def _example(tokenizer, chat, text):
    if not chat:
        return (ids := tokenizer(text)["input_ids"]), ids

    def tokens(messages, **options):
        return tokenizer.apply_chat_template(messages, **options)["input_ids"]

    ids = tokens(messages := json.loads(text)["messages"])
    labels = [IGNORED] * len(ids)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(tokens(messages[:turn], add_generation_prompt=True))
            end = ids.index(tokenizer.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
    return ids, labels


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(json.dumps([globals()[sys.argv[1]](*case) for case in json.load(sys.stdin)]))
