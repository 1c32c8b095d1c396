"""Self-contained HTML pages, and the tables and sentences that they share with the terminal."""
