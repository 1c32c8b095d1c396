"""Read, edit and check TFLite flatbuffers."""
