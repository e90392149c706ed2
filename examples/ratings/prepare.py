"""Makes up ratings: some films are better, some users kinder, and each user likes some kinds of film."""

from pathlib import Path

import numpy as np

USERS, FILMS, RATINGS, TASTES = 1000, 500, 50_000, 3
GENRES = np.array(["comedy", "crime", "drama", "horror", "romance", "western"])


def prepare(folder: Path) -> None:
    random = np.random.default_rng(0)
    genres = random.integers(len(GENRES), size=FILMS)
    tastes = random.normal(0, 0.6, (USERS, TASTES))
    traits = random.normal(0, 0.4, (len(GENRES), TASTES))[genres] + random.normal(0, 0.4, (FILMS, TASTES))
    kindness, quality = random.normal(0, 0.4, USERS), random.normal(0, 0.5, FILMS)
    # A few users and films have most of the ratings.
    chances = np.outer(random.lognormal(size=USERS), random.lognormal(size=FILMS)).ravel()
    users, films = np.divmod(random.choice(USERS * FILMS, RATINGS, replace=False, p=chances / chances.sum()), FILMS)
    liking = 3.3 + kindness[users] + quality[films] + (tastes[users] * traits[films]).sum(axis=1)
    stars = np.rint(liking + random.normal(0, 0.4, RATINGS)).clip(1, 5).astype(int)
    rows = np.column_stack([1 + users, 1 + films, GENRES[genres[films]], stars])
    np.savetxt(folder / "ratings.csv", rows, "%s", ",", header="user_id,film_id,genre,stars", comments="")
    new = [[user, 1 + film, GENRES[genres[film]]] for user in (1, 2, USERS + 1) for film in (0, 1)]
    np.savetxt(folder / "new.csv", new, "%s", ",", header="user_id,film_id,genre", comments="")
