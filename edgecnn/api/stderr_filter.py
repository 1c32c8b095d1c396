"""A script that copies stdin to stderr, without the log lines of TensorFlow, XLA and LiteRT.

It imports nothing of edgecnn, so that it starts at once. Fatal errors are passed on.
"""

import re
import sys

_FRAMEWORK_LOG = re.compile(
    rb"[IWE]\d{4} [\d:.]+ +\d+ \S+:\d+\] "  # absl: I0000 00:00:1.5 123 port.cc:153] oneDNN ...
    rb"|[\d-]{10} [\d:.]+: [IWE] \S+:\d+\] "  # TensorFlow's older form, which starts with a date
    rb"|WARNING: All log messages before absl::InitializeLog"
    rb"|INFO: (Created|Initialized) TensorFlow Lite"
    # The rest of messages that take several lines.
    rb"|=== Source Location Trace"
    rb"|(\./)?(external|tensorflow|third_party)/\S+:\d+$"
    rb"|To enable the following instructions: "
    rb"|Skipping registering GPU devices"
)


def main() -> None:
    is_log = False
    for line in sys.stdin.buffer:
        continues_a_log_message = is_log and line[:1].isspace()  # it is indented, or empty
        is_log = continues_a_log_message or bool(_FRAMEWORK_LOG.match(line))
        if not is_log:
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()


if __name__ == "__main__":
    main()
