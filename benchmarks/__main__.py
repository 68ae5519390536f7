"""`python -m benchmarks speed` or `quality`: runs each of that kind in its own process."""

import subprocess
import sys
from pathlib import Path

kind = sys.argv[1] if len(sys.argv) > 1 else "speed"
failed = []
for path in sorted(Path(__file__).parent.glob(f"*_{kind}.py")):
    print(f"## {path.stem}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{path.stem}"]).returncode:
        failed.append(path.stem)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
