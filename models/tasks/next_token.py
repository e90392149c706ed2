"""The token that follows each place in packed conversations or passages, for a pretrained language model."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tpuline.job.documents.card import Card
from tpuline.job.errors import BadInput, suggest
from tpuline.models.spec import Field
from tpuline.models.tasks.base import Answer, Arrays, Request, Task
from tpuline.models.tasks.scores import NotComparable
from tpuline.models.tasks.totals import Outcomes

EXAMPLES = "examples"
"""The one column of a batch to score, which holds them as tokens."""


class NextToken(Task):
    """Its export is a Hugging Face folder, and the node scores it: see serving/language.py."""

    name = "next_token"
    options = ("prompt", "length", "temperature", "seed", "out", "keep")

    def input_fields(self) -> dict[str, Field]:
        return dict.fromkeys(("ids", "segments"), Field((self.manifest.tokens or 0,), "int32"))

    def target_fields(self) -> dict[str, Field]:
        """The model answers with each place's nats, and these say how much each counts."""
        return {"weights": Field((self.manifest.tokens or 0,), size=self.manifest.tokens or 0)}

    def targets(self, encoded: Arrays, truth: None) -> Arrays:
        return {"weights": encoded["weights"]}

    def objective(self) -> dict[str, Any]:
        from keras import ops

        return {"loss": lambda weights, nats: ops.sum(weights * nats, axis=-1)}

    def signatures(self, model: object) -> NoReturn:
        raise NotComparable("A pretrained language model is not a SavedModel.")

    def score(self, served: object, examples: object) -> NoReturn:
        self.signatures(served)

    def outcomes(self, served: Any, columns: Arrays, added: np.ndarray) -> Outcomes:
        examples = columns[EXAMPLES].tolist()
        return Outcomes({"loss": (served.total_nats(examples), np.array([each.scored[1:].sum() for each in examples]))})

    def predict(self, load: Callable[[], Any], card: Card, request: Request) -> Answer:
        """A chat model answers the prompt, or each conversation of a file. Any other goes on from it."""
        from tpuline.data.pretrained.template import Rejected

        request.check_for_writing()
        settings, chat = (request.length, request.temperature, request.seed), self.manifest.kind == "chat"
        try:
            if chat and request.files and all(file.suffix in (".jsonl", ".json") for file in request.files):
                asked, decoder = [each for file in request.files for each in _conversations(file, request.keep)], load()
                answers = [place | {"prediction": decoder.write(messages, *settings)} for place, messages in asked]
                return {"target": "Answer", "predictions": answers}
            if request.keep:
                raise BadInput("--keep copies keys from a file of conversations in JSON Lines. Give one, or remove it.")
            prompt = request.read_prompt()
            if chat and not prompt.strip():
                raise BadInput("Give --prompt, or a file of conversations in JSON Lines, after the model's name.")
            text = load().write([{"role": "user", "content": prompt}] if chat else prompt, *settings)
        except Rejected as reason:
            raise BadInput(f"The model's chat template refuses the conversation ({reason}). Correct it.") from None
        return {"prompt": prompt, "text": text}


def _conversations(file: Path, keep: Sequence[str]) -> list[tuple[Answer, list[dict[str, Any]]]]:
    """Each up to the assistant's last turn, if it ends with one."""
    from tpuline.data.kinds.chat import FORMS, messages_of
    from tpuline.data.prediction.inputs import read_text

    found = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            try:
                messages = messages_of(given := json.loads(line.encode(errors="replace")))
            except (ValueError, RecursionError) as error:
                raise BadInput(f"{file}, line {number}: {error}. {FORMS}") from None
            answered = len(messages) > 1 and messages[-1]["role"] == "assistant"
            if absent := [key for key in keep if key not in given]:
                raise BadInput(f"--keep: {file}, line {number} has no '{absent[0]}'. {suggest(absent[0], given)}")
            kept = {f"input_{key}" if key == "prediction" else key: given[key] for key in keep}
            found.append(({"file": str(file), "row": number} | kept, messages[:-1] if answered else messages))
    if not found:
        raise BadInput(f"{file} holds no conversation. {FORMS}")
    return found
