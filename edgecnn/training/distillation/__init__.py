"""Knowledge distillation: from a teacher run, or from a model before it was compressed."""
