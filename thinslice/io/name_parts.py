"""Splitting of file names and series descriptions into whole words, and the words with a known meaning."""

import re
from collections.abc import Sequence
from functools import lru_cache

AXIAL_WORDS = frozenset(("ax", "axi", "axial", "tra", "trans", "transverse", "transversal"))
PLANE_WORDS = AXIAL_WORDS | {"cor", "coronal", "sag", "sagittal"}
SESSION_WORDS = frozenset(("baseline", "followup", "follow", "pre", "post"))
# In order of precedence: "T2 FLAIR" is a FLAIR.
WEIGHTING_WORDS = ("flair", "stir", "dwi", "adc", "swi", "t2star", "t1", "t2", "pd")
AGENT_WORDS = frozenset(("post", "postcontrast", "postgd", "postgad", "gd", "gad", "gado", "gadolinium", "ce", "km"))
NO_AGENT_WORDS = frozenset(("pre", "precontrast", "pregd", "pregad", "native", "nativ", "noncontrast", "without", "wo"))
# Words for a sequence, a file's role or a processing step. They do not identify a subject or a session.
GENERIC_WORDS = frozenset(
    """mprage mp2rage spgr bravo tse fse se gre tirm space cube fs 2d 3d iso highres mri mr scan image img brain raw
    mask masks label labels lesion lesions lesionmask seg dseg segmentation roi manual consensus gt wmh tumor tumour
    preproc""".split()  # noqa: SIM905
)
_SYNONYMS = {"t1w": "t1", "t2w": "t2", "pdw": "pd", "t2starw": "t2star"}
_KNOWN_WORDS = GENERIC_WORDS | _SYNONYMS.keys() | set(WEIGHTING_WORDS)
# Within a run of letters and digits: "postGd", "flair2020" and "t2ax" split, and "T1w" and "p01" do not.
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z]{2})(?=\d)|(?<=\d)(?=[A-Za-z]{2})")


@lru_cache(maxsize=4096)
def split_words(text: str) -> tuple[str, ...]:
    """Return the lower-case words of `text`. "T1w" and "T1" give the same word, and "+C" gives "ce"."""
    chunks = re.findall(r"[^\W_]+", re.sub(r"\+ ?[Cc](?![A-Za-z])|(?<![A-Za-z])[Cc]\+", " ce ", text))
    words = (
        word.lower()
        for chunk in chunks
        for word in ([chunk] if chunk.lower() in _KNOWN_WORDS else _WORD_BOUNDARY.split(chunk))
    )
    return tuple(_SYNONYMS.get(word, word) for word in words)


def find_phrase(words: Sequence[str], phrase: Sequence[str]) -> list[int]:
    """Return each index at which `phrase` occurs in `words`."""
    return [index for index in range(len(words)) if phrase and list(words[index : index + len(phrase)]) == list(phrase)]


def is_identifying_word(word: str) -> bool:
    """Return whether `word` may identify a subject, session or run, because it has no known meaning."""
    return not (word in GENERIC_WORDS or word in PLANE_WORDS or word in WEIGHTING_WORDS)


def has_digit(word: str) -> bool:
    """Return whether `word` contains a digit."""
    return any(map(str.isdigit, word))


def parse_planes(words: Sequence[str]) -> set[str]:
    """Return the planes that `words` state, as "ax", "cor" or "sag"."""
    return {"ax" if word in AXIAL_WORDS else word[:3] for word in words if word in PLANE_WORDS}


def parse_weighting(words: Sequence[str]) -> str:
    """Return the weighting that `words` state, or ""."""
    return next((weighting for weighting in WEIGHTING_WORDS if weighting in words), "")


def parse_agent_use(words: Sequence[str]) -> bool | None:
    """Return whether `words` state a contrast agent, or None if they do not tell. "pre Gd" states none."""
    words = re.sub(r"\b(pre|post) (op|surgery|rt|treatment)\b", "", " ".join(words)).split()
    if NO_AGENT_WORDS.intersection(words):
        return False
    return True if AGENT_WORDS.intersection(words) else None
