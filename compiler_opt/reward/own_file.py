"""Compares a result with the file that the user's own build made."""

_SAME_SIZE = 0.001  # Sizes within this share of each other are reported as equal.


def differs(baseline: int, built: int | None) -> bool:
    """Whether plain clang's program differs in size from the user's own file."""
    return bool(built and abs(baseline - built) > _SAME_SIZE * built)


def baseline_words(baseline: int, built: int | None, built_by: str | None) -> str:
    """The baseline's size with its name, such as "plain clang's 1,200"."""
    is_own = built_by and baseline == built
    return f'the {baseline:,} that {built_by} built' if is_own else f"plain clang's {baseline:,}"


def comparison(size: int, built: int, built_by: str) -> str:
    """A sentence. If the result is the larger, the sentence is a summary's first line."""
    theirs = f'the file that {built_by} built' if built_by else "the build's own file"
    change = f'{abs(size - built):,} bytes ({abs(size - built) / built:.2%})'
    if size > built:
        return f'Larger than {theirs}: {size:,} bytes against {built:,}, which is {change} more.'
    return f'It is {change} smaller than {theirs}, which has {built:,}.'
