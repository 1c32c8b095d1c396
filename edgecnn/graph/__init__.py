"""A network as plain data, with the edits that leave its outputs unchanged."""
