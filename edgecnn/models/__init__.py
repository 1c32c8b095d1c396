"""The models that edgecnn trains: their registry, architectures and pretrained weights."""
