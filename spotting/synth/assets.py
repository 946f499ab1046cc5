"""Where the renderer finds its material."""

from dataclasses import astuple, dataclass

from spotting.io import files
from spotting.models.settings import optional


@dataclass(frozen=True, slots=True)
class Assets:
    """Folders of fonts and of photographs without text, and word-list files. Each has a built-in default."""

    fonts: tuple[str, ...] = ()
    backgrounds: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    print_fonts: tuple[str, ...] = optional(())
    """The plain fonts of pages and screens; `fonts` by default."""

    def absolute(self) -> "Assets":
        """The same assets, named so that other processes find them."""
        return Assets(*(tuple(map(files.absolute, part)) for part in astuple(self)))
