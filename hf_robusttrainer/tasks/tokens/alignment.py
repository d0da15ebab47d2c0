"""Transfers a reviewer's tags to a sequence that has other words: the user's own, or another tokenizer's."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any


def overlay_tags(
    new_tags: Sequence[Any],
    reviewed_tags: Sequence[Any] | None,
    word_indices: Sequence[int] | None,
    row_tags: Sequence[Any],
    row_word_indices: Sequence[int] | None = None,
) -> list[Any]:
    """Return `row_tags` with the reviewer's tags at the words that the reviewer saw.

    Truncated words and words without tokens keep their tags. The words are matched by their indices. If the original
    tags then differ, the row comes from a tokenizer that dropped other words, and the sequences are aligned by their
    longest matching blocks.

    Args:
        new_tags (`Sequence`): The reviewer's tags.
        reviewed_tags (`Sequence`, *optional*): The tags that those words had at the review.
        word_indices (`Sequence[int]`, *optional*): The word index of each of `new_tags`. By default 0, 1, 2 and so on.
        row_tags (`Sequence`): The original tags of the row to change.
        row_word_indices (`Sequence[int]`, *optional*): The word index of each of `row_tags`, with the same default.
    """
    # A word with several label positions takes the tag of its first.
    tag_indices = {word: index for index, word in reversed(list(enumerate(word_indices or range(len(new_tags)))))}
    row_words = row_word_indices or range(len(row_tags))
    alignment = {index: tag_indices[word] for index, word in enumerate(row_words) if word in tag_indices}
    alignment = {index: tag_index for index, tag_index in alignment.items() if tag_index < len(new_tags)}

    def is_aligned_with(tags: Sequence[Any]) -> bool:
        return all(row_tags[index] == tags[tag_index] for index, tag_index in alignment.items())

    has_reviewed_tags = reviewed_tags is not None and len(reviewed_tags) == len(new_tags)
    if reviewed_tags and has_reviewed_tags and not is_aligned_with(reviewed_tags) and not is_aligned_with(new_tags):
        blocks = SequenceMatcher(None, row_tags, reviewed_tags, autojunk=False).get_matching_blocks()
        matches = {block.a + offset: block.b + offset for block in blocks for offset in range(block.size)}
        # If both sequences have unmatched tags, the row was relabelled, which the caller detects.
        if len(matches) == min(len(row_tags), len(reviewed_tags)):
            alignment = matches
    return [new_tags[alignment[index]] if index in alignment else tag for index, tag in enumerate(row_tags)]
