"""The flags that hand a compile or a link to a policy. Every route into clang uses them."""

from typing import NamedTuple


class PolicyFlags(NamedTuple):
    """LLVM's options for channels, and the plugin to load."""

    options: tuple[str, ...] = ()
    full_lto_options: tuple[str, ...] = ()  # A full LTO link needs these as well.
    plugin: str = ''

    def merged(self, other: 'PolicyFlags') -> 'PolicyFlags':
        """The flags for two policies at once."""
        return PolicyFlags(
            self.options + other.options,
            self.full_lto_options + other.full_lto_options,
            self.plugin or other.plugin,
        )

    def for_compile(self) -> list[str]:
        """Clang's driver and cc1 both take these."""
        words = [word for option in self.options for word in ('-mllvm', option)]
        return words + [f'-fpass-plugin={self.plugin}'] * bool(self.plugin)

    def for_linker(self, full_lto: bool = False) -> list[str]:
        """These are for lld itself."""
        options = [*self.options, *self.full_lto_options * full_lto]
        if options:  # Parallel back ends would share one channel's pipes.
            options += ['jobs=1', 'lto-partitions=1']
        words = [f'-plugin-opt={each}' for each in options]
        return words + [f'--load-pass-plugin={self.plugin}'] * bool(self.plugin)


def through_driver(linker_flags: list[str]) -> list[str]:
    """Wraps lld's flags so that clang's driver passes them on."""
    return [word for flag in linker_flags for word in ('-Xlinker', flag)]
