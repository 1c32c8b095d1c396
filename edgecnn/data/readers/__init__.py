"""Read photos and their labels from folders, zips, CSV files and annotation files."""
