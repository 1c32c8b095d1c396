"""Find photos, split them, and decode each one once."""
