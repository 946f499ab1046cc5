"""The dense word detector that glass-fast and MANGO share: centre lines, a box for each cell of them, and outlines."""
