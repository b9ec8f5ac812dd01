"""From a tree over tokens to the tree over words that the models see."""

from dcgcn_preprocess.parsing.text import is_word
from dcgcn_preprocess.tree import Tree

POSSESSIVE_ENDINGS = ("'s", "'")


def words_only(tokens: Tree) -> Tree:
    """One connected tree in lower case, without punctuation, and with "umpire" and "'s" as one word."""
    words = [token.lower() for token in tokens.words]
    kept = [is_word(word) for word in words]
    for position in range(1, len(words)):
        is_possessive = words[position] in POSSESSIVE_ENDINGS and tokens.relations[position] == "case"
        if is_possessive and kept[position - 1]:
            words[position - 1] += words[position]
            kept[position] = False
    relations = tuple("dep" if label == "punct" else label for label in tokens.relations)
    return Tree(tuple(words), tokens.heads, relations).keep(kept)
