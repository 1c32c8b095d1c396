"""The cache folder: what is in it, who is using it, and how it is kept under its size limit."""
