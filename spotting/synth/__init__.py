"""The renderer: an endless source of labelled scenes."""
