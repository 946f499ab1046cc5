"""Where the renderer finds its material."""

from dataclasses import dataclass

from spotting.io import files


@dataclass(frozen=True, slots=True)
class Assets:
    """Folders of fonts and of photographs without text, and word-list files. Each has a built-in default."""

    fonts: tuple[str, ...] = ()
    backgrounds: tuple[str, ...] = ()
    words: tuple[str, ...] = ()

    def absolute(self) -> "Assets":
        """The same assets, named so that other processes find them."""
        return Assets(*(tuple(map(files.absolute, part)) for part in (self.fonts, self.backgrounds, self.words)))
