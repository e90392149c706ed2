"""Images, texts and chats."""

import base64
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support import shared_data
from support.checks import compared, said, saved

SENTENCE = "the a parcel came late and café was closed so we\u2019re sorry but thanks again for your order"


def drawn(folder, numbers, change=lambda pixels: pixels, classes=("disc", "ring")):
    for number in numbers:
        random = np.random.default_rng(number)
        pixels = np.kron(random.integers(0, 120, (4, 4, 3)), np.ones((4, 4, 1))) + random.integers(20, 60)
        (place := folder / classes[number % len(classes)]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(change(pixels).astype(np.uint8)).save(place / f"{number}.png")
    return folder


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        ({}, ""),
        ({"change": lambda pixels: pixels * 1.1}, ""),
        ({"change": lambda pixels: pixels * 0}, "60 images are skipped, and 0 were (ring/159.png: the same picture"),
        ({"change": lambda pixels: pixels * 0 + pixels[0, 0]}, "column 'image' is blank in 100% of the 60 new images"),
        ({"change": lambda pixels: pixels / 10}, "column 'image' has a brightness of 0.03"),
        ({"change": lambda pixels: 255 - pixels}, "column 'image' has a brightness of 0.594"),
        ({"change": lambda pixels: pixels[..., 0]}, "column 'image' is without colour in 100%"),
        ({"change": lambda pixels: np.arange(768).reshape(16, 16, 3) % 150}, "60 images are skipped"),
        (
            {"classes": ["disc"]},
            "column 'label' has a different balance in the 60 new images: 'disc' 100% (before, 50%)",
        ),
        ({"classes": ["disc", "ring", "Ring "]}, ""),
        ({"classes": ["disc", "ring", "rings"]}, "column 'label' gained 'rings': it had 2 classes, and has 3"),
    ],
)
def test_new_images_are_judged_by_themselves(tmp_path, options, finding):
    old = drawn(tmp_path / "old", range(120))
    new = drawn(shutil.copytree(old, tmp_path / "new"), range(120, 180), **options)
    found = said(compared(tmp_path, old, new, "images"))
    assert found.startswith(finding) and bool(found) == bool(finding)


def sentences(count, seed):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(SENTENCE.split(), random.integers(6, 20))) for _ in range(count)]


ACCIDENTS = [
    (lambda text: text, ""),
    (lambda text: text.encode().decode("cp1252"), "is garbled in"),
    (lambda text: base64.b64encode(text.encode()).decode(), "has a share of spaces of 0 in the"),
    (lambda text: "the page was not found", "is one and the same in 100% of the"),
    (lambda text: "".join(chr(ord(each) + 975) if each.isalpha() else each for each in text), "share beyond ASCII"),
]


@pytest.mark.parametrize(("change", "finding"), ACCIDENTS)
def test_new_lines_of_a_text_are_judged_by_themselves(tmp_path, change, finding):
    old = "\n".join(sentences(1000, 0)) + "\n"
    found = said(compared(tmp_path, old, old + "\n".join(map(change, sentences(100, 1))) + "\n", "text"))
    assert finding in found and bool(found) == bool(finding)


@pytest.mark.parametrize(("change", "finding"), [*ACCIDENTS, (lambda text: text[:12], "has a length of 12 in the")])
def test_new_answers_are_judged_by_themselves(tmp_path, change, finding):
    def lines(count, seed, change=lambda text: text):
        pairs = zip(sentences(count, seed), map(change, sentences(count, seed + 1)), strict=True)
        return "".join(json.dumps({"prompt": asked, "completion": answer}) + "\n" for asked, answer in pairs)

    files = (saved(tmp_path, text, ".jsonl") for text in (lines(500, 0), lines(500, 0) + lines(50, 2, change)))
    found = said(compared(tmp_path, *files, "chat"))
    assert finding in found and found.startswith("the text of the assistant's answers") == bool(finding)


@pytest.mark.real_files
def test_another_book_and_further_photos_go_through(tmp_path):
    play = shared_data("text/tinyshakespeare.txt").read_text()[:100_000]
    novel = shared_data("text/alice-gutenberg-11-0.txt").read_text("utf-8-sig")[:50_000]
    assert compared(tmp_path, play, play + novel, "text").findings == {}
    earlier = shutil.copytree(
        photos := shared_data("images/photos"), tmp_path / "earlier", copy_function=shutil.copyfile
    )
    for file in sorted(earlier.glob("*/*"))[::3]:
        file.parent.chmod(0o755)
        file.unlink()
    assert compared(tmp_path, earlier, photos, "images", size=(32, 32)).findings == {}
