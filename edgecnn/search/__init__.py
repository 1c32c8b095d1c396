"""Find the best model that fits a budget."""
