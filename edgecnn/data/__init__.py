"""Find photos, check them, split them, and decode each one once."""
