"""Find the split that the user made, in whichever way it was written down."""
