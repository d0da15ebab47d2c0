"""Print the lowest version of each dependency that pyproject.toml allows, as pip requirements.

Packages named as arguments are omitted: `python .ci/lowest.py torch`.
"""

import re
import sys
import tomllib
from pathlib import Path

for requirement in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    match = re.match(r"([\w-]+)>=([\d.]+)", requirement)
    if match and match[1] not in sys.argv[1:]:
        print(f"{match[1]}=={match[2]}")
