"""Time `classify`, `train classifier` and `train encoder` on RGB images of simulated galaxies."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.interfaces.timing import print_row, start_benchmark, time_command, time_python

IMAGE_SIZE_PX = 264  # as Galaxy Zoo's
EAGER_TORCH_SCRIPT = """
import sys, torch
from pathlib import Path
from splusdist.models import bundle, weights
from splusdist.models.preprocessing import preprocess_batch
from splusdist.models.rgb_images import read_rgb_image
from splusdist.models.stamps import extract_rgb_stamp
config = bundle.read_config(None)
network, preprocessing = weights.load_network(None, config), config.preprocessing
paths = Path(sys.argv[1]).iterdir()
stamps = [extract_rgb_stamp(read_rgb_image(path), preprocessing) for path in paths]
for batch in torch.stack([torch.from_numpy(stamp) for stamp in stamps]).split(8):
    network(preprocess_batch(batch, preprocessing).contiguous())
"""
SMALL_ENCODER = "bands=g,r,i", "field=64", "size=16"


def ensure_images(directory, count):
    """Return a directory of blue spirals and red spheroids, and the table of their labels."""
    images, labels = directory / str(count), directory / f"{count}.csv"
    if not labels.exists():
        images.mkdir(exist_ok=True)
        rng, kinds = np.random.default_rng(count), ("early", "spiral")
        y, x = np.mgrid[:IMAGE_SIZE_PX, :IMAGE_SIZE_PX] - (IMAGE_SIZE_PX - 1) / 2
        for index in range(count):
            radius = np.hypot(x, y / rng.uniform(0.5, 1)) / rng.uniform(15, 25)
            arms = 1 + 0.4 * (index % 2) * np.cos(2 * np.arctan2(y, x) - 5 * np.log(radius))
            colour = (200, 200, 220) if index % 2 else (250, 205, 140)
            intensity = (np.exp(-radius) * arms)[..., None] * colour + rng.normal(
                5, 2, (IMAGE_SIZE_PX, IMAGE_SIZE_PX, 1)
            )
            Image.fromarray(intensity.clip(0, 255).astype("u1")).save(images / f"{index}.jpg")
        labels.write_text(
            "id,label\n" + "".join(f"{index},{kinds[index % 2]}\n" for index in range(count))
        )
    return images, labels


def time_training(kind, images, *options):
    with tempfile.TemporaryDirectory() as output_directory:
        return time_command(
            "train", kind, "--images", images, "--epochs", 1, "-o", output_directory, *options
        )


def main():
    directory = start_benchmark(__doc__)
    component = "importing torch", time_python("-c", "import torch")
    for count in (1, 100, 1000):
        images, _ = ensure_images(directory, count)
        cost = time_command("classify", images, "-o", Path(directory, "classes.csv"))
        peer = (
            ("Eager float32", time_python("-c", EAGER_TORCH_SCRIPT, images))
            if count <= 100
            else None
        )
        print_row(
            "`classify`", f"{count:,} image(s)", cost, peer, component if count == 1 else None
        )
    encoder_options = [argument for setting in SMALL_ENCODER for argument in ("--set", setting)]
    for count in (40, 400):
        images, labels = ensure_images(directory, count)
        input_description = f"{count} images, one epoch"
        print_row(
            "`train classifier`",
            input_description,
            time_training("classifier", images, "--labels", labels),
        )
        print_row(
            "`train encoder`",
            f"{input_description}, 16 px",
            time_training("encoder", images, *encoder_options),
        )


if __name__ == "__main__":
    main()
