"""Export for microcontrollers: a C array, checked in TFLite Micro."""
