"""How much memory this process may use."""

from pathlib import Path

import psutil


def host_memory(root: Path = Path("/")) -> int:
    """The machine's bytes, or fewer where a container or SLURM limits this process's control group."""
    membership = root / "proc/self/cgroup"
    limits = [psutil.virtual_memory().total]
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        # Version 2 of cgroups has one tree, whose line names no controller. Version 1 has a tree for each.
        if controllers and "memory" not in controllers.split(","):
            continue
        tree, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = Path(name.lstrip("/"))
        paths = [root / "sys/fs/cgroup" / tree / level / file for level in (group, *group.parents)]
        texts = [path.read_text().strip() for path in paths if path.exists()]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)
