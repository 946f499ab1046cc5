"""Scripts, and the characters that look alike."""
