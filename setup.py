from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

START_UP_FILE = "cmlm_boot.pth"


class BuildWithStartUpFile(build_py):
    """Put the .pth file at the top of site-packages, where Python runs it at start-up."""

    def run(self) -> None:
        super().run()
        # An editable wheel is packed from the install folder, not the build folder.
        editable_root = self.get_finalized_command("install").install_lib
        root = editable_root if self.editable_mode else self.build_lib
        Path(root, START_UP_FILE).write_text("import cmlm_boot; cmlm_boot.install()\n")


setup(
    name="cmlm_plugin",
    version="0.3.0",
    description="Mask-Predict (conditional masked language models) for fairseq",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["cmlm_plugin*", "cmlm_boot"]),
    # fairseq is missing here on purpose. It pins releases of hydra-core and omegaconf whose
    # metadata pip 24.1+ and uv reject, so no package that requires it can be installed.
    # We require what it imports, and it takes its own call:
    #     pip install --no-deps fairseq==0.12.2
    install_requires=[
        "torch>=2.11",
        "numpy>=2",
        "numba>=0.61",
        "sacrebleu>=2.4",
        "sentencepiece>=0.2",
        "filelock",
        "tqdm",
        "bitarray",
        "hydra-core>=1.3,<1.4",  # 1.4 drops the calls that fairseq makes
        "omegaconf>=2.3,<2.4",  # 2.4 cannot parse --adam-betas
    ],
    extras_require={
        "report": ["matplotlib"],
        "dev": ["pytest", "pytest-xdist", "ruff", "mypy", "matplotlib"],
        "bench": ["ctranslate2>=4", "matplotlib"],
    },
    entry_points={"console_scripts": ["cmlm = cmlm_boot.command:main"]},
    cmdclass={"build_py": BuildWithStartUpFile},
)
