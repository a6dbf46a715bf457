"""Objectives of a user's own, in a module that the workers can import."""

import dataclasses

import gin

from compiler_opt import api
from compiler_opt.llvm import sizes
from compiler_opt.problems.size import Size


def with_entries(costs):
    """Each function also costs 300 bytes, so inlining pays even where the code grows."""
    return dataclasses.replace(
        costs, units={name: size + 300 for name, size in costs.units.items()}
    )


@gin.configurable
class FewFunctions(api.Objective):
    unit = 'table bytes'

    def costs(self, object_file, remarks):
        return with_entries(sizes.object_costs(object_file))


class Entries(Size):
    name = 'entries'

    def costs(self, object_file, remarks):
        return with_entries(super().costs(object_file, remarks))
