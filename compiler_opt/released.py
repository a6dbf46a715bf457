"""Keeps the names of earlier releases working. No code of ours uses them.

An old module's name imports the module that it became. Old names are added to a module when it is
first imported, so this costs nothing until then.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_PACKAGE = 'compiler_opt.'
# For each module: the name that it had, if that was another, then OLD=NEW for what it holds.
# `Class.old` is an attribute and its constructor's keyword, and `function(old)` a keyword.
ALIASES = {
    'agents.cloning': 'clone(lessons)=demonstrations',
    'agents.factory': 'Factory.clone(lessons)=demonstrations',
    'algorithms.collection': 'training.collection Harvest=Experience '
    'Collection.collect(workshop)=environment',
    'algorithms.credit': 'rollout.credit',
    'algorithms.demonstrations': 'rollout.lessons Lessons=Demonstrations',
    'algorithms.environment': 'training.workshop Workshop=Environment '
    'Environment.run=runner.run Environment.run_each=runner.run_each '
    'Environment.meanwhile=runner.meanwhile Environment.compiles=runner.compiles '
    'Environment.failures=runner.failures.count Environment.last_failure=runner.failures.last '
    'Environment.note_failure=runner.failures.note Environment.survey=baselines.measure '
    'Environment.link=baselines.link Environment.corpus_of=names.corpus_of '
    'Environment.label=names.label Environment.key=names.key',
    'algorithms.probing': 'rollout.probing Findings=Alternatives',
    'algorithms.updates': 'training.updates Learner=algorithms.base:Learner',
    'config.config': 'training.config',
    'config.gin_text': 'training.gin_text',
    'config.mlgo': 'training.mlgo',
    'corpus.capture': 'llvm.capture',
    'corpus.corpus': 'llvm.corpus',
    'corpus.database': 'llvm.database',
    'corpus.inspection': 'rollout.inspection',
    'execution.cluster': 'rollout.cluster',
    'execution.cluster_worker': 'rollout.cluster_worker',
    'execution.jobs': 'rollout.jobs',
    'execution.local': 'rollout.local',
    'execution.worker': 'rollout.worker',
    'launcher.advice': 'Brief=PolicyFlags',
    'launcher.policies': 'launcher.panel Panel=Policies',
    'launcher.steering': 'launcher.hosting Host=SteeredCompile',
    'policy.samples': 'rollout.samples NO_RIVAL=NO_ALTERNATIVE Samples.rivals=alternatives '
    'Samples.as_duels=as_pairwise',
    'reward.evaluation': 'rollout.evaluation',
    'reward.link': 'rollout.link',
    'rollout.capabilities': 'rollout.abilities Abilities=Capabilities probe=detect',
    'run_dir.checkpoints': 'training.checkpoints State.dealt=sampler_position '
    'State.journals=log_lengths',
    'run_dir.event_log': 'training.journals Journals=EventLog',
    'run_dir.history': 'training.history',
    'run_dir.run_files': 'training.run_files SURVEY=BASELINES',
    'session.forecast': 'training.forecast forecast(workshop)=environment',
    'session.identity': 'training.identity',
    'session.session': 'training.session',
    'session.start': 'training.start prepare(workshop)=environment '
    'Agents.clone(lessons)=demonstrations',
    'system.interrupts': 'interrupts',
    'system.process': 'llvm.process fork_guard=_guard',
    'system.seeds': 'seeds',
    'system.storage': 'storage',
    'system.terminal': 'terminal',
    'training.dataset': 'Dataset.surveyed=baseline_modules',
    'training.recorder': 'Recorder.__init__(journals)=log_lengths',
    'training.run': 'Diverged=training.health:Diverged Run.__init__(workshop)=environment '
    'Run.__init__(trainer)=',
    'training.sampling': 'Sampler.draw(dealt)=position',
    'training.trainer': 'Phases=training.released_phases:Phases '
    'Trainer.collection=algorithm.collection Trainer.update=algorithm.updates',
    'training.validation': 'validate(workshop)=environment',
}
_MOVED = {row.split()[0]: new for new, row in ALIASES.items() if '=' not in row.split()[0]}


def gin_module(module: str) -> str:
    """The module that gin knows this one's configurables by: the one that they were released in."""
    return next((_PACKAGE + old for old, new in _MOVED.items() if _PACKAGE + new == module), module)


def _follow(value: Any, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split('.')), value)


def _with_keyword(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    """`new` may be `part.field`, or empty for an argument that is only kept as an attribute."""

    @functools.wraps(function)
    def call(*values: Any, **named: Any) -> Any:
        if not new and len(values) > 1 and type(values[1]).__name__.lower() == old:
            named[old], values = values[1], (values[0], *values[2:])
        if not new and old in named:
            setattr(values[0], old, named.pop(old))
        if old not in named or '.' not in new:
            return function(*values, **{new if k == old else k: v for k, v in named.items()})
        import dataclasses

        (part, field), value = new.split('.'), named.pop(old)
        function(*values, **named)
        changed = dataclasses.replace(getattr(values[0], part), **{field: value})
        return object.__setattr__(values[0], part, changed)

    return call


def _add(module: ModuleType, old: str, new: str) -> None:
    path, _, keyword = old.removesuffix(')').partition('(')
    holder, _, name = path.rpartition('.')
    owner, (part, _, last) = _follow(module, holder), new.rpartition('.')
    if keyword:
        setattr(owner, name, _with_keyword(getattr(owner, name), keyword, new))
    elif holder:
        get = functools.partial(_follow, path=new)
        setattr(owner, name, property(get, lambda self, v: setattr(_follow(self, part), last, v)))
        if last in getattr(owner, '__annotations__', ()) or part in getattr(
            owner, '__annotations__', ()
        ):
            owner.__init__ = _with_keyword(owner.__init__, name, new)
    else:
        source, _, new = new.rpartition(':')
        home = importlib.import_module(_PACKAGE + source) if source else module
        setattr(module, name, getattr(home, new))


class _Importer(SourceFileLoader):
    """Finds and loads the modules that `ALIASES` names."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        short = name.removeprefix(_PACKAGE) if name.startswith(_PACKAGE) else ''
        if short in _MOVED:
            return ModuleSpec(name, cls(name, ''))
        if '=' in ALIASES.get(short, '') and (spec := PathFinder.find_spec(name, path)):
            spec.loader = cls(name, str(spec.origin))
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        short = self.name.removeprefix(_PACKAGE)
        if short in _MOVED:
            sys.modules[self.name] = importlib.import_module(_PACKAGE + _MOVED[short])
            return
        super().exec_module(module)
        for old, equals, new in (word.partition('=') for word in ALIASES[short].split()):
            if equals:
                _add(module, old, new)


sys.meta_path.insert(0, _Importer)
