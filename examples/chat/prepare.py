"""Writes made-up support tickets of a made-up shop."""

import json
import random
from itertools import product
from pathlib import Path

THINGS = ("lamp", "kettle", "chair", "jacket", "blender", "tent", "mirror", "backpack", "radio", "rug")
ANSWERS = {
    "Sorry! Send a photo to the returns desk, and a new {} ships today.": (
        "My {} arrived broken.",
        "The {} was damaged in the box.",
        "I opened the parcel and the {} is in pieces.",
        "There is a big crack in my new {}.",
        "The {} stopped working on the first day.",
    ),
    "Your {} is on its way. Follow it under Orders, then Track.": (
        "Where is my {}?",
        "I am still waiting for the {}.",
        "When will the {} be delivered?",
        "It has been a week and no {} yet.",
        "Has my {} been sent?",
    ),
    "You have 45 days to return the {}. We refund it in full.": (
        "Can I return the {}?",
        "I want my money back for the {}.",
        "I changed my mind about the {}.",
        "How do I send the {} back?",
        "I do not need the {} after all.",
    ),
}


def prepare(folder: Path) -> None:
    tickets = [
        {"prompt": question.format(thing), "completion": answer.format(thing)}
        for (answer, questions), thing in product(ANSWERS.items(), THINGS)
        for question in questions
    ]
    random.Random(0).shuffle(tickets)
    (folder / "tickets.jsonl").write_text("".join(json.dumps(ticket) + "\n" for ticket in tickets))
