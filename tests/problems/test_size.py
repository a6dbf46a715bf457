"""The experiments that the plugin's problem proposes."""

from compiler_opt.llvm import sizes
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Trace


def test_an_import_is_never_probed():
    size, sites = PROBLEMS['size'], ['f - compile skip import 1', 'f - compile skip gvn 1']
    trace = Trace(size.edges(sites, b''), [0, 0], sizes.Costs({'f': 100}))
    assert [probe.decisions for probe in size.probes(trace)] == [(1,)]
