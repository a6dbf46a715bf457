"""`real_link`, with ThinLTO."""

from benchmarks import real_link
from benchmarks.workspace import Figures, Workspace


def run(workspace: Workspace) -> Figures:
    return {name: real_link.compare(workspace, name, 'thin') for name in real_link.NAMES}
