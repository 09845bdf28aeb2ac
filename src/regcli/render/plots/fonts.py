"""Installed fonts for the names in a plot, where matplotlib's own lacks their script."""

from contextlib import suppress

_NAMED = 8


def fonts_for(text: str) -> tuple[list[str], str]:
    """The families to fall back on, and the first few characters that none of them has."""
    from matplotlib import font_manager

    def lacking_in(path: str, characters: list[str]) -> list[str]:
        with suppress(OSError, RuntimeError):
            font = font_manager.get_font(path)
            return [
                character for character in characters if not font.get_char_index(ord(character))
            ]
        return characters

    foreign = [own for own in dict.fromkeys(text) if not own.isascii()]
    lacking, families = lacking_in(font_manager.findfont("DejaVu Sans"), foreign), []
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.fname):
        # The last resort has a box for every character.
        if lacking and "Last Resort" not in entry.name:
            left = lacking_in(entry.fname, lacking)
            families += [entry.name] if len(left) < len(lacking) else []
            lacking = left
    return families, "".join(lacking[:_NAMED])
