"""Guess a text's next tokens from where its ending occurred before."""

LONGEST_GUESS = 16


def repetition(tokens: list[int]) -> list[int]:
    """What followed the ending's last occurrence. The longer the ending that matches, the longer the guess."""
    text = "".join(map(chr, tokens))  # for the speed of `rfind`
    for length in (LONGEST_GUESS, 8, 4, 2):
        if (start := text.rfind(text[-length:], 0, -1)) >= 0:
            return tokens[start + length : start + 2 * length]
    return []
