"""Time `simulate` and each step of `jellyfish`, on a small input and on a large one."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.interfaces.timing import (
    print_row,
    start_benchmark,
    time_call,
    time_command,
    time_python,
)

CLUSTERS = {144: (1024, 36), 1440: (3240, 360)}  # total galaxies: (field size in pixels, per field)
ROW_COUNTS = (1000, 1_000_000)
# A typical user script, with one plot and no validation of the cells.
PANDAS_VOTES_SCRIPT = """
import sys, numpy, pandas
votes = pandas.read_csv(sys.argv[1])
assert not votes.duplicated(["id", "voter"]).any()
groups = votes.groupby("id", sort=False)
classes = pandas.DataFrame({
    "jclass": votes[votes.merger == 0].groupby("id").jclass.median(),
    "merger": groups.merger.mean() > 0.5,
    "uncertain": groups.jclass.nunique() > numpy.ceil(groups.size() / 2),
})
classes.to_csv(sys.argv[2])
classes.jclass.plot.hist().figure.savefig(sys.argv[2] + ".png")
"""
PANDAS_ORBITS_SCRIPT = """
import sys, pandas
from astropy.coordinates import SkyCoord
t = pandas.read_csv(sys.argv[1], usecols=["id", "ra", "dec", "z", "trail_pa"])
sky, centre = SkyCoord(t.ra, t.dec, unit="deg"), SkyCoord(54.6212, -35.4507, unit="deg")
t["r"] = sky.separation(centre).rad * 19.9 / 0.7
t["dv"] = 299792.458 * (t.z - 0.0046) / 1.0046 / 370
t["in_b1"], t["in_b2"] = t.dv.abs() <= 1.5 - 1.25 * t.r, t.dv.abs() <= 2 - 4 * t.r
t["angle"] = abs((t.trail_pa - sky.position_angle(centre).deg + 180) % 360 - 180)
t["infalling"] = t.angle < 90
t.to_csv(sys.argv[2])
t.plot("r", "dv", style=".", legend=False).figure.savefig(sys.argv[2] + ".png")
"""
WRITE_TABLES_SCRIPT = """
import sys, numpy, pyarrow, pyarrow.csv
rng, n = numpy.random.default_rng(0), int(sys.argv[1])
ids = numpy.array([f"iDR4_3_HYDRA-{k // 1000:04}_{k:07}" for k in range(n)])
k = rng.permutation(n)
votes = {"id": ids[k // 10], "voter": numpy.char.add("voter-", (k % 997).astype(str))}
votes |= {"jclass": rng.poisson(0.5, n).clip(0, 5), "merger": rng.binomial(1, 0.1, n)}
normals = {"ra": (54.6, 2), "dec": (-35.5, 2), "z": (0.005, 0.001), "trail_pa": (180, 30)}
normals |= {"log_mass": (9, 0.5), "sfr": (1, 0.1), "gini": (0.5, 0.05), "entropy": (0.7, 0.05)}
galaxies = {name: rng.normal(*pair, n).round(6) for name, pair in normals.items()}
galaxies = {"id": ids, "jclass": rng.poisson(0.1, n), **galaxies}
for table, path in zip((votes, galaxies), sys.argv[2:]):
    pyarrow.csv.write_csv(pyarrow.table(table), path)
"""
START_DASK_SCRIPT = "from distributed import LocalCluster; LocalCluster(host='127.0.0.1', dashboard_address=None).close()"  # noqa: E501
EMPTY_PLOT_SCRIPT = "import io, pyarrow.parquet, matplotlib.figure as m; f = m.Figure(); f.gca(); f.savefig(io.BytesIO())"  # noqa: E501


def time_run_steps(directory, scratch_directory):
    dask, plot = (
        ("starting Dask", time_python("-c", START_DASK_SCRIPT)),
        ("one empty plot", time_python("-c", EMPTY_PLOT_SCRIPT)),
    )
    for count, (size, galaxies_per_field) in CLUSTERS.items():
        image_directory, output_directory = directory / f"sky-{count}", directory / f"run-{count}"
        galaxies, candidates_path, classes = (
            image_directory / "galaxies.csv",
            scratch_directory / "c.csv",
            scratch_directory / "j.csv",
        )
        if not (output_directory / "manifest.json").exists():
            sizes = ("--fields", 4, "--size", size, "--galaxies", galaxies_per_field)
            time_command(
                "simulate",
                "-o",
                image_directory,
                "--cluster",
                *sizes,
                "--bands",
                "g",
                "r",
                "j0660",
                "i",
            )
            calibration = ("--zero-points", image_directory / "zero_points.csv")
            time_command(
                "run", image_directory, *calibration, "--targets", galaxies, "-o", output_directory
            )
        time_command("jellyfish", "jclass", image_directory / "votes.csv", "-o", classes)
        cluster_arguments = (
            galaxies,
            "--clusters",
            image_directory / "cluster.csv",
            "-o",
            scratch_directory / "p.csv",
        )
        examples = ("--examples", image_directory / "examples.csv")
        for step, arguments, component in (
            ("candidates", (galaxies, "-o", candidates_path), dask),
            ("panels", (candidates_path, "-o", scratch_directory / "panels"), dask),
            ("sfr", cluster_arguments, dask),
            ("recalibrate", (classes, "-o", scratch_directory / "r.csv"), plot),
            ("search", (candidates_path, *examples, "-o", scratch_directory / "s.csv"), plot),
            ("cigale", cluster_arguments, plot),
        ):
            cost = time_command("jellyfish", step, output_directory, *arguments)
            print_row(f"`jellyfish {step}`", f"{count:,} galaxies", cost, component=component)


def time_table_steps(directory, scratch_directory):
    for count in ROW_COUNTS:
        votes, galaxies = directory / f"votes-{count}.csv", directory / f"galaxies-{count}.csv"
        if not galaxies.exists():
            time_python("-c", WRITE_TABLES_SCRIPT, count, votes, galaxies)
        for step, arguments, peer in (
            ("jclass", (votes,), PANDAS_VOTES_SCRIPT),
            ("environment", (galaxies, "--cluster", "Fornax"), PANDAS_ORBITS_SCRIPT),
            ("statistics", (galaxies,), None),
        ):
            cost = time_command("jellyfish", step, *arguments, "-o", scratch_directory / "t.csv")
            pandas_timing = peer and (
                "pandas",
                time_python("-c", peer, arguments[0], scratch_directory / "t.csv"),
            )
            print_row(f"`jellyfish {step}`", f"{count:,} rows of CSV", cost, pandas_timing)


def time_simulation(scratch_directory):
    """Time the simulator. GalSim draws the same bodies and stars, but no arms or tails."""
    import galsim
    import numpy as np
    import pyarrow.parquet as pq
    from astropy.io import fits

    from splusdist.simulation.fields import simulate_fields
    from splusdist.simulation.frames import write_compressed_image

    def simulate_with_galsim(size):
        image, psf = galsim.ImageF(size, size, scale=0.55), galsim.Moffat(3.2, fwhm=1.41)
        for source in pq.read_table(scratch_directory / "sky" / "truth.parquet").to_pylist():
            profile = psf
            if source["kind"] != "star":  # it makes a table for each n, so n is rounded
                axis_ratio, angle = source["axis_ratio"], source["sersic_theta"] * galsim.radians
                body = galsim.Sersic(
                    round(source["sersic_n"], 1), source["sersic_rhalf"] * axis_ratio**0.5
                )
                profile = galsim.Convolve(body.shear(q=axis_ratio, beta=angle), psf)
            profile = profile.withFlux(10 ** (0.4 * (23.6 - source["mag_r"])))
            stamp = profile.drawImage(scale=0.55, center=(source["x"] + 1, source["y"] + 1))
            image[stamp.bounds & image.bounds] += stamp[stamp.bounds & image.bounds]
        image.addNoise(galsim.GaussianNoise(sigma=0.149))
        write_compressed_image(
            scratch_directory / f"{size}.fz", image.array, fits.Header(), np.random.default_rng(0)
        )

    for size, count in ((1024, 40), (3240, 400)):
        cost = time_call(
            partial(simulate_fields, scratch_directory / "sky", 1, size, count, count, bands=["r"])
        )
        input_description = f"One band of {size}² pixels, {count} galaxies and as many stars"
        print_row(
            "`simulate`",
            input_description,
            cost,
            ("GalSim", time_call(partial(simulate_with_galsim, size))),
        )


if __name__ == "__main__":
    cache_directory = start_benchmark(__doc__)
    with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
        time_run_steps(cache_directory, Path(temporary_directory))
        time_table_steps(cache_directory, Path(temporary_directory))
        time_simulation(Path(temporary_directory))
