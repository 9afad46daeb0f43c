"""Time `--help`, `completeness`, `run` with many stars, `isolate` and `measure`."""

import shutil
import warnings

import numpy as np

from benchmarks.interfaces.timing import (
    print_row,
    start_benchmark,
    time_call,
    time_command,
    time_python,
)

ZERO_POINTS_FILE = "zero_points.csv"


def time_commands(directory):
    print_row("`--help`", "", time_command("--help"), component=("Python", time_python("-c", "")))
    for title, star_count in (("200 stars", 200), ("2,000 stars", 2000)):
        field, output_directory = directory / f"stars-{star_count}", directory / "out"
        if not (field / ZERO_POINTS_FILE).exists():
            time_command(
                "simulate", "-o", field, "--galaxies", 40, "--stars", star_count, "--seed", 901
            )
        shutil.rmtree(output_directory, ignore_errors=True)
        options = "--zero-points", field / ZERO_POINTS_FILE, "--until", "measure"
        cost = time_command("run", field, "-o", output_directory, *options)
        print_row("`run --until measure`", f"2048² pixels, 40 galaxies, {title}", cost)
        for count in (20, 200) if star_count == 200 else ():
            cost = time_command(
                "completeness", output_directory, "--count", count, "-o", directory / "trials.csv"
            )
            print_row("`completeness`", f"{count} galaxies", cost)
    first_call_script = "import numpy, splusdist; y, x = numpy.mgrid[-32:33, -32:33]; "
    first_call_script += "splusdist.measure(numpy.exp(-numpy.hypot(x, y) / 4))"
    time_python("-c", first_call_script)
    component = time_python("-c", "import numba, scipy.ndimage; numba.njit(lambda: 0)()")
    print_row(
        "`measure`",
        "The first call of a process",
        time_python("-c", first_call_script),
        component=("Numba", component),
    )


def time_functions():
    import statmorph

    import splusdist
    from benchmarks.mocks import simulate_mock
    from benchmarks.pipeline.whole_field import segment_with_sep

    for size, mag, rhalf in ((256, 15.5, 8), (2560, 10.5, 80)):
        mock = simulate_mock(902, mag=mag, n=1.5, rhalf=rhalf, size=size, stars=6)
        image, input_description = mock.image.astype(np.float32), f"{size}² pixels, r = {mag}"
        splusdist.measure(image, mock.psf, mock.sigma)

        def measure_with_splusdist(image=image, mock=mock):
            splusdist.measure(image, mock.psf, mock.sigma, mock.segmentation, mock.mask)

        def measure_with_statmorph(mock=mock):
            segments = mock.segmentation.astype(int)
            with warnings.catch_warnings(action="ignore"):
                statmorph.source_morphology(
                    mock.image, segments, mask=mock.mask, weightmap=mock.sigma, psf=mock.psf
                )

        print_row(
            "`measure`",
            input_description,
            time_call(measure_with_splusdist, 5),
            ("statmorph", time_call(measure_with_statmorph, 3 if size < 999 else 1)),
        )
        component = (
            "sep's segments alone",
            time_call(lambda image=image: segment_with_sep(image), 3),
        )
        print_row(
            "`isolate`",
            input_description,
            time_call(lambda image=image: splusdist.isolate(image), 5),
            component=component,
        )


if __name__ == "__main__":
    time_commands(start_benchmark(__doc__))
    time_functions()
