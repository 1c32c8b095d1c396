"""Split a data set into training, validation and test photos."""
