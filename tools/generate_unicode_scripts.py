"""Write kernels/text/script_ranges.py from what TensorFlow's UnicodeScript gives. Needs it."""

import textwrap
from pathlib import Path

import numpy as np
import tensorflow as tf

MODULE = Path(__file__).resolve().parent.parent / "kernels" / "text" / "script_ranges.py"
TEMPLATE = '''\
"""Unicode's Script property. Written by tools/generate_unicode_scripts.py; do not edit."""

# For each run of code points: its first, in hexadecimal, and ICU's number for its script.
RANGES = """
{}
"""
'''


def main() -> None:
    scripts = tf.strings.unicode_script(tf.range(0x110000)).numpy()
    starts = np.flatnonzero(np.diff(scripts, prepend=-1))
    runs = " ".join(f"{start:x}:{scripts[start]}" for start in starts)
    MODULE.write_text(TEMPLATE.format(textwrap.fill(runs, 100)))


if __name__ == "__main__":
    main()
