"""Int8 quantization: post-training (PTQ) and quantization-aware training (QAT).

A `Graph` is lowered to one node for each int8 op (`lowering`, `tensors`), and calibrated on
training photos (`calibration`, `observer`). If int8 harms it, `equalization`, `qat` and
`activation_swap` repair it. A float .tflite has no `Graph`, and goes through `tflite_ptq`.
"""
