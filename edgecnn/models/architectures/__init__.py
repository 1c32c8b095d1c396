"""The backbones. To add one, write it here and give it an entry in `models.registry`."""
