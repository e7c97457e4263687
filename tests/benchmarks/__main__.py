"""Run every benchmark, each in a separate process: python -m tests.benchmarks [name...]"""

import os
import platform
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.report import select_names


def main(filters):
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    names = [file.stem for file in files if '__name__ == "__main__"' in file.read_text(encoding="utf-8")]
    names.remove("against_checkout")  # needs the path of another checkout
    # If set, these variables restrict OpenBLAS to the kernels of an older processor.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    subprocess.run([sys.executable, "-m", "svm", "warmup"], env=environment, check=True)
    failed_names = []
    for name in select_names(names, filters):
        print(f"\n## {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], env=environment).returncode:
            failed_names.append(name)
    return f"failed: {', '.join(failed_names)}" if failed_names else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
