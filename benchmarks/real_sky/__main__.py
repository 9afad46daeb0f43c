"""The catalogue on close pairs, varying seeing, uneven skies, crowded fields and real frames.

    apt-get install source-extractor psfex
    python -m benchmarks.real_sky --seed 1 --data ../shared/data

`--alone` skips SExtractor and PSFEx, and does not require them. Everything runs on one core.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.real_sky.catalogues import PRODUCT_NAME, run_splusdist
from benchmarks.real_sky.crowding import score_crowding
from benchmarks.real_sky.m2 import score_m2
from benchmarks.real_sky.pairs import score_pairs
from benchmarks.real_sky.peers import PEER_NAME, run_peers
from benchmarks.real_sky.seeing import score_seeing
from benchmarks.real_sky.sky import score_sky
from benchmarks.real_sky.spirals import score_spirals
from benchmarks.real_sky.stripe82 import score_stripe82
from benchmarks.scoring import build_parser
from splusdist.stages.warm_up import compile_kernels

SIMULATED = {
    "pairs": score_pairs,
    "seeing": score_seeing,
    "sky": score_sky,
    "crowding": score_crowding,
}
REAL = {"stripe82": score_stripe82, "spirals": score_spirals, "m2": score_m2}
BENCHMARKS = SIMULATED | REAL
DEFAULT_DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


def parse_options():
    parser = build_parser(__doc__, count=None)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA_DIRECTORY, help="real frames")
    parser.add_argument("--cache", type=Path, help="directory that keeps their ingested cubes")
    parser.add_argument("--size", type=int, default=2048, help="of the crowded field, in pixels")
    tools = parser.add_mutually_exclusive_group()
    tools.add_argument("--alone", action="store_true", help="without SExtractor and PSFEx")
    tools.add_argument("--peers-only", action="store_true", help="without splusdist")
    options = parser.parse_args()
    if REAL.keys() & options.only and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a directory; {', '.join(REAL)} require it")
    if not options.alone and not all(map(shutil.which, ("source-extractor", "psfex"))):
        parser.error("source-extractor or psfex is not on PATH: install them, or pass --alone")
    return options


if __name__ == "__main__":
    options, tools = parse_options(), {}
    if not options.peers_only:
        compile_kernels()  # compilation is not timed
        tools[PRODUCT_NAME] = run_splusdist
    if not options.alone:
        tools[PEER_NAME] = run_peers
    with tempfile.TemporaryDirectory() as temporary_directory:
        options.cache = options.cache or Path(temporary_directory)
        for name in options.only:
            BENCHMARKS[name](options, tools)
