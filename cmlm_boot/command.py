"""The `cmlm` entry point. It is outside the plugin, which cannot be imported without fairseq."""

import sys
from importlib.util import find_spec


def main() -> None:
    if find_spec("fairseq") is None:
        sys.exit(
            "error: fairseq is not installed. Its own pins cannot be resolved, so it takes "
            "a separate call:\n\n    pip install --no-deps fairseq==0.12.2\n"
        )
    from cmlm_plugin import cli

    cli.main()
