"""Reasons that several fits give, said once."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence


def said_once(reasons: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """What is particular to each reason, and each sentence that several share, after their labels."""
    split = {label: _sentences(text) for label, text in reasons.items()}
    sayers: dict[str, list[str]] = {}
    for label, sentences in split.items():
        for sentence in filter(None, sentences):
            sayers.setdefault(sentence, []).append(label)
    shared: dict[str, list[str]] = {}
    for sentence, labels in sayers.items():
        if len(labels) > 1:
            shared.setdefault("; ".join(labels), []).append(sentence)
    own = {
        label: " ".join(one for one in sentences if sayers.get(one) == [label])
        for label, sentences in split.items()
    }
    return own, [f"{labels}: {' '.join(sentences)}" for labels, sentences in shared.items()]


def without_repeats(reasons: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each reason less the advice that others give too, and that advice. A first sentence is the finding."""
    split = [_sentences(text) for text in reasons]
    counts = Counter(one for sentences in split for one in sentences[1:])
    advice = [sentence for sentence, count in counts.items() if count > 1]
    return [" ".join([first, *(one for one in rest if one not in advice)]) for first, *rest in split], advice


def _sentences(text: str) -> list[str]:
    return list(dict.fromkeys(re.split(r"(?<=\.)(?<!al\.) +(?=[A-Z0-9])", text)))
