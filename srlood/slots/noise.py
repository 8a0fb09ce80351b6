"""Misspelling words. No word is emptied or split, so a sentence's tags carry over."""

import re
from collections.abc import Callable
from random import Random
from string import ascii_lowercase

Edit = Callable[[list[str], int, Random], None]  # changes the characters at one place

SYNTHETIC_LEVEL = 0.1
SOUND_ALIKE_RATE = 0.3

_KEYS = {
    key: (row, column + row / 2)  # each row of a keyboard is shifted against the one above
    for row, keys in enumerate(("1234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm"))
    for column, key in enumerate(keys)
}
NEIGHBOURS = {
    key: [k for k, (y, x) in _KEYS.items() if k != key and abs(y - row) <= 1 and abs(x - at) <= 1]
    for key, (row, at) in _KEYS.items()
}
LOOK_ALIKES = dict(zip("olsbgze015692c", "015692colsbgze", strict=True))
_SOUND_ALIKES = [
    (re.compile(pattern), new)
    for pattern, new in (
        ("ph", "f"), ("f(?!f)", "ph"), ("ck", "k"), ("c(?=[aou])", "k"), ("c(?=[ei])", "s"),
        ("qu", "kw"), ("x", "ks"), ("ight", "ite"), ("tion", "shun"), ("ee", "ea"), ("ea", "ee"),
        ("ie", "ei"), ("oo", "u"), ("ou", "ow"), ("ay", "ai"), ("wh", "w"), ("^th", "d"),
        ("(?<=..)y$", "ie"), ("(?<=..)er$", "a"), ("(?<=..)s$", "z"), ("ing$", "in"),
        ("(?<=..)le$", "el"), ("ant", "ent"), ("ent", "ant"), (r"([a-z])\1", r"\1"),
        ("(?<=[aeiou])([lmnrst])(?=[aeiou])", r"\1\1"),
    )
]  # fmt: skip


def press_neighbour(characters: list[str], place: int, rng: Random) -> None:
    characters[place] = rng.choice(NEIGHBOURS.get(characters[place], [characters[place]]))


def misread(characters: list[str], place: int, rng: Random) -> None:
    characters[place] = LOOK_ALIKES[characters[place]]


def insert(characters: list[str], place: int, rng: Random) -> None:
    characters.insert(place + rng.randrange(2), rng.choice(ascii_lowercase))


def delete(characters: list[str], place: int, rng: Random) -> None:
    if len(characters) > 1:
        del characters[place]


def substitute(characters: list[str], place: int, rng: Random) -> None:
    characters[place] = rng.choice(ascii_lowercase.replace(characters[place], ""))


def transpose(characters: list[str], place: int, rng: Random) -> None:
    start = max(0, min(place, len(characters) - 2))
    characters[start : start + 2] = characters[start : start + 2][::-1]


# Each kind's edits, and the characters that they apply to.
_TYPOS: dict[str, tuple[tuple[Edit, ...], Callable[[str], bool]]] = {
    "keyboard": ((press_neighbour,), NEIGHBOURS.__contains__),
    "ocr": ((misread,), LOOK_ALIKES.__contains__),
    "random": ((insert, delete, substitute, transpose), str.isalnum),
}


def _some(places: list[int], share: float, of: int, rng: Random) -> list[int]:
    return rng.sample(places, min(len(places), max(1, round(share * of))))


def typos(
    words: list[str], kind: str, word_rate: float, character_rate: float, rng: Random
) -> list[str]:
    """CMDA's word-level variants. The kind "any" draws a kind for each word."""
    words = list(words)
    kinds = [rng.choice(list(_TYPOS)) if kind == "any" else kind for _ in words]
    editable = [n for n, word in enumerate(words) if any(map(_TYPOS[kinds[n]][1], word))]
    for number in _some(editable, word_rate, len(words), rng):
        edits, applies = _TYPOS[kinds[number]]
        word = words[number]
        places = [place for place, character in enumerate(word) if applies(character)]
        while words[number] == word:  # transposing "oo" changes nothing
            characters = list(word)
            # From the right, so that an edit moves no place that is still to come.
            for place in sorted(_some(places, character_rate, len(word), rng), reverse=True):
                rng.choice(edits)(characters, place, rng)
            words[number] = "".join(characters)
    return words


def alphabet_of(sentences: list[list[str]]) -> str:
    found = {character for words in sentences for word in words for character in word}
    return "".join(sorted(character for character in found if not character.isspace()))


def synthetic(words: list[str], alphabet: str, rng: Random) -> list[str]:
    """NAT's noise (Namysl et al. 2020): deletions, replacements and insertions, equally likely."""

    def corrupt(word: str) -> str:
        chance, parts = SYNTHETIC_LEVEL / 3, []
        for character in [*word, ""]:
            if rng.random() < chance * len(word) / (len(word) + 1):
                parts.append(rng.choice(alphabet))
            draw = rng.random()
            if character and draw < chance:
                parts.append(rng.choice(alphabet.replace(character, "") or character))
            elif draw >= 2 * chance:
                parts.append(character)
        return "".join(parts) or word

    return list(map(corrupt, words))


def sound_alike(words: list[str], rng: Random) -> list[str]:
    """Spelling by ear, as in "fone" and "tonite". For evaluation only: no method trains on it."""
    words = list(words)
    rules = [[rule for rule in _SOUND_ALIKES if rule[0].search(word)] for word in words]
    for number in _some([n for n, r in enumerate(rules) if r], SOUND_ALIKE_RATE, len(words), rng):
        pattern, new = rng.choice(rules[number])
        words[number] = pattern.sub(new, words[number], count=1)
    return words
