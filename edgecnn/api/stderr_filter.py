"""A script that copies stdin to stderr, without the log lines of TensorFlow, XLA and LiteRT.

It imports nothing of edgecnn, so that it starts at once. Fatal errors are passed on.
"""

import re
import sys

_FRAMEWORK_LOG = re.compile(
    rb"[IWE]\d{4} [\d:.]+ +\d+ \S+:\d+\] "  # absl: I0000 00:00:1.5 123 port.cc:153] oneDNN ...
    rb"|[\d-]{10} [\d:.]+: [IWE] \S+:\d+\] "  # TensorFlow's older form, which starts with a date
    rb"|WARNING: All log messages before absl::InitializeLog"
    rb"|To enable the following instructions: "
    rb"|Skipping registering GPU devices"
    rb"|INFO: (Created TensorFlow Lite|Initialized TensorFlow Lite)"
)

if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if not _FRAMEWORK_LOG.match(line):
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()
