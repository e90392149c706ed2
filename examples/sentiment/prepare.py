"""Writes made-up reviews. Each adjective belongs to one split."""

import random
from pathlib import Path

WORDS = {
    ("train", "pleased"): "great excellent lovely perfect superb delightful good pleasant brilliant charming",
    ("train", "displeased"): "terrible awful poor useless dreadful disappointing bad nasty boring shabby",
    ("test", "pleased"): "wonderful fantastic outstanding enjoyable splendid",
    ("test", "displeased"): "horrible lousy unpleasant miserable worthless",
}
THINGS = ("hotel", "meal", "film", "service", "book", "concert", "room", "trip", "show", "coffee")
FORMS = (
    "The {thing} was {word}.",
    "What a {word} {thing}!",
    "We found the {thing} really {word}.",
    "All in all the {thing} is {word}.",
    "My friends agree that the {thing} was {word}.",
)


def prepare(folder: Path) -> None:
    rng, rows = random.Random(0), []
    for (fold, mood), words in WORDS.items():
        for word in words.split():
            reviews = [form.format(thing=thing, word=word) for form in FORMS for thing in THINGS]
            rows += [f"{review},{mood},{fold}\n" for review in rng.sample(reviews, 25 if fold == "train" else 10)]
    rng.shuffle(rows)
    (folder / "reviews.csv").write_text("review,mood,fold\n" + "".join(rows))
