"""The import hook that repairs fairseq's modules as they load.

fairseq 0.12.2 fails in `import fairseq`, before it reads `--user-dir`, so a plugin comes too late.
A .pth file calls `install` when Python starts. Every process pays for this module: it imports
nothing until fairseq is asked for.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class FairseqFinder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if not name.startswith(("fairseq.", "fairseq_cli.")):
            return None
        from cmlm_boot.fairseq_fixes import find_repaired

        return find_repaired(name, path)


def install() -> None:
    if FairseqFinder not in sys.meta_path:
        sys.meta_path.insert(0, FairseqFinder)
