"""Write a small synthetic German-English corpus: python synthetic_corpus.py FOLDER

German moves its verbs and inflects for gender, number and case. Most sentences have several right
translations, so predicting all the words independently mixes them up, as it does in real text.
"""

import argparse
import random
from dataclasses import dataclass
from itertools import product
from pathlib import Path

# Gender, German singular and plural, English singular and plural.
BEINGS = [
    ("m", "Hund", "Hunde", "dog", "dogs"),
    ("m", "Mann", "Männer", "man", "men"),
    ("m", "Koch", "Köche", "cook", "cooks"),
    ("m", "Vogel", "Vögel", "bird", "birds"),
    ("m", "Arzt", "Ärzte", "doctor", "doctors"),
    ("f", "Frau", "Frauen", "woman", "women"),
    ("f", "Katze", "Katzen", "cat", "cats"),
    ("f", "Eule", "Eulen", "owl", "owls"),
    ("f", "Tante", "Tanten", "aunt", "aunts"),
    ("n", "Kind", "Kinder", "child", "children"),
    ("n", "Pferd", "Pferde", "horse", "horses"),
    ("n", "Schaf", "Schafe", "sheep", "sheep"),
]
THINGS = [
    ("m", "Apfel", "Äpfel", "apple", "apples"),
    ("m", "Ball", "Bälle", "ball", "balls"),
    ("m", "Hut", "Hüte", "hat", "hats"),
    ("f", "Blume", "Blumen", "flower", "flowers"),
    ("f", "Tasche", "Taschen", "bag", "bags"),
    ("n", "Buch", "Bücher", "book", "books"),
    ("n", "Ei", "Eier", "egg", "eggs"),
    ("n", "Bild", "Bilder", "picture", "pictures"),
]
ADJECTIVES = {
    "groß": "big",
    "klein": "small",
    "alt": "old",
    "schön": "beautiful",
    "schwarz": "black",
    "weiß": "white",
}
# German: singular, plural, participle. English: singular, plural, past.
VERBS = [
    ("sieht", "sehen", "gesehen", "sees", "see", "saw"),
    ("sucht", "suchen", "gesucht", "looks for", "look for", "looked for"),
    ("findet", "finden", "gefunden", "finds", "find", "found"),
    ("malt", "malen", "gemalt", "paints", "paint", "painted"),
    ("trägt", "tragen", "getragen", "carries", "carry", "carried"),
]
GIVING_VERBS = [
    ("gibt", "geben", "gegeben", "gives", "give", "gave"),
    ("zeigt", "zeigen", "gezeigt", "shows", "show", "showed"),
    ("bringt", "bringen", "gebracht", "brings", "bring", "brought"),
]
ADVERBIALS = {
    "heute": "today",
    "im Park": "in the park",
    "im Garten": "in the garden",
    "am Morgen": "in the morning",
    "am Abend": "in the evening",
}
CONJUNCTIONS = {"weil": "because", "obwohl": "although", "während": "while"}

NOMINATIVE, ACCUSATIVE, DATIVE = range(3)
# By gender ("p" is the plural): the article and the adjective's ending in each case.
DEFINITE = {
    "m": [("der", "e"), ("den", "en"), ("dem", "en")],
    "f": [("die", "e"), ("die", "e"), ("der", "en")],
    "n": [("das", "e"), ("das", "e"), ("dem", "en")],
    "p": [("die", "en"), ("die", "en"), ("den", "en")],
}
INDEFINITE = {
    "m": [("ein", "er"), ("einen", "en"), ("einem", "en")],
    "f": [("eine", "e"), ("eine", "e"), ("einer", "en")],
    "n": [("ein", "es"), ("ein", "es"), ("einem", "en")],
    "p": [("zwei", "e"), ("zwei", "e"), ("zwei", "en")],
}


@dataclass(frozen=True)
class Phrase:
    german: str
    english: list[str]  # every right translation
    plural: bool = False


def join(*words: str) -> str:
    return " ".join(word for word in words if word)


def noun_phrase(
    rng: random.Random, nouns: list[tuple[str, str, str, str, str]], case: int
) -> Phrase:
    gender, singular, plural_form, *english_nouns = rng.choice(nouns)
    plural, definite = rng.random() < 0.3, rng.random() < 0.6
    article, ending = (DEFINITE if definite else INDEFINITE)["p" if plural else gender][case]
    noun = plural_form if plural else singular
    if plural and case == DATIVE and not noun.endswith("n"):
        noun += "n"
    adjective = rng.choice(list(ADJECTIVES)) if rng.random() < 0.35 else ""
    words = join(ADJECTIVES.get(adjective, ""), english_nouns[plural])
    indefinite = "two" if plural else "an" if words[0] in "aeiou" else "a"
    english = join("the" if definite else indefinite, words)
    return Phrase(join(article, adjective and adjective + ending, noun), [english], plural)


def clause(rng: random.Random, *, main: bool) -> Phrase:
    subject = noun_phrase(rng, BEINGS, NOMINATIVE)
    if giving := rng.random() < 0.4:
        receiver, gift = noun_phrase(rng, BEINGS, DATIVE), noun_phrase(rng, THINGS, ACCUSATIVE)
        whom, what = receiver.english[0], gift.english[0]
        objects = Phrase(
            join(receiver.german, gift.german), [join(whom, what), f"{what} to {whom}"]
        )
    else:
        objects = noun_phrase(rng, BEINGS + THINGS, ACCUSATIVE)
    forms = rng.choice(GIVING_VERBS if giving else VERBS)
    if rng.random() < 0.4:
        finite, participle, english_verb = "haben" if subject.plural else "hat", forms[2], forms[5]
    else:
        finite, participle, english_verb = forms[subject.plural], "", forms[3 + subject.plural]
    adverbial = rng.choice(list(ADVERBIALS)) if main and rng.random() < 0.6 else ""

    if not main:
        german = join(subject.german, objects.german, participle, finite)
    elif adverbial and rng.random() < 0.5:
        german = join(adverbial, finite, subject.german, objects.german, participle)
    else:
        german = join(subject.german, finite, adverbial, objects.german, participle)
    english = [join(subject.english[0], english_verb, rest) for rest in objects.english]
    if place := ADVERBIALS.get(adverbial):
        english = [order for core in english for order in (join(core, place), join(place, core))]
    return Phrase(german, english)


def sentence(rng: random.Random) -> Phrase:
    main = clause(rng, main=True)
    german, english = main.german, main.english
    if rng.random() < 0.3:
        conjunction, reason = rng.choice(list(CONJUNCTIONS)), clause(rng, main=False)
        german = f"{german}, {conjunction} {reason.german}"
        link = CONJUNCTIONS[conjunction]
        english = [join(first, link, second) for first, second in product(english, reason.english)]
    german, *english = (text[0].upper() + text[1:] + "." for text in (german, *english))
    return Phrase(german, english)


def write_corpus(folder: Path, *, train: int = 12_000, held_out: int = 300, seed: int = 1) -> None:
    """Write SPLIT.de, SPLIT.en and SPLIT.answers, which lists every right translation."""
    rng = random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)
    seen: set[str] = set()
    for split, size in {"test": held_out, "valid": held_out, "train": train}.items():
        phrases: list[Phrase] = []
        while len(phrases) < size:
            if (phrase := sentence(rng)).german not in seen:
                seen.add(phrase.german)
                phrases.append(phrase)
        files = {
            "de": [phrase.german for phrase in phrases],
            "en": [rng.choice(phrase.english) for phrase in phrases],
            "answers": ["\t".join(phrase.english) for phrase in phrases],
        }
        for suffix, lines in files.items():
            (folder / f"{split}.{suffix}").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_corpus(parser.parse_args().folder)
