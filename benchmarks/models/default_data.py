"""Prepare the default model's labels and EFIGI images for `splusdist train classifier`.

python -m benchmarks.models.default_data DATA EFIGI_IMAGES -o DIRECTORY

DATA contains `galaxy-zoo-2/vote_fractions.csv.gz` and `efigi/attributes.csv`. DIRECTORY receives
`classes.csv`, `t_types.csv` and the EFIGI images in the colours of SDSS, under `efigi/`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from splusdist.networks.colour import convert_to_rgb

DWARF_ELLIPTICAL = 11  # EFIGI's code for them, which is outside the Hubble sequence

# The assumed stretch of EFIGI's images, in the parameters of STIFF.
DISPLAY_GAMMA, LUMINANCE_GAMMA, COLOUR_SATURATION = 2.2, 1.3, 2.0
# These match the median radial profiles and colours of EFIGI's E, Sb and Sc galaxies to those of
# Galaxy Zoo 2 galaxies with the corresponding votes, outside the test split.
COLOUR_CONTRASTS = (1.6, 0, 0.65)  # factors on the difference of g, r and i from r
BAND_GAINS = (15.6, 40, 57.2)  # nanomaggies per square arcsec at white
SKY_LEVEL = 0.02  # fraction of white, so that little of the noise is clipped


def derive_classes(votes: pd.DataFrame) -> pd.DataFrame:
    """Label the galaxies with clear votes, by thresholds consistent with those of `labels.csv`."""
    is_early = votes[["Class7.1", "Class7.2", "Class7.3"]].max(axis=1) >= 0.5
    has_arms = (votes["Class2.2"] >= 0.715) & (votes["Class4.1"] >= 0.619)
    is_spiral = has_arms | (votes["Class2.1"] >= 0.602)
    labels = np.select([is_early, is_spiral], ["early", "spiral"], "")
    return pd.DataFrame({"id": votes["id"], "label": labels})[labels != ""]


def convert_efigi_image(image: Image.Image) -> Image.Image:
    """Undo STIFF's stretch, and apply that of SDSS.

    Otherwise a network could learn T types from colours that no survey stamp has.
    """
    linear = (np.stack(image.convert("RGB").split()[::-1]) / np.float32(255)) ** DISPLAY_GAMMA
    luminance = linear.mean(0) + 1e-9
    gri = (1 + (linear / luminance - 1) / COLOUR_SATURATION) * luminance**LUMINANCE_GAMMA
    gri -= np.median(gri[:, ::3, ::3], (1, 2), keepdims=True)
    contrasts, gains = np.array([COLOUR_CONTRASTS, BAND_GAINS], np.float32)[:, :, None, None]
    rgb = convert_to_rgb(torch.from_numpy((gri[1] + contrasts * (gri - gri[1])) * gains))
    rgb = (rgb + SKY_LEVEL).clamp(0, 1) * 255
    return Image.fromarray(rgb.round().byte().permute(1, 2, 0).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("efigi_images", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    args = parser.parse_args()
    (args.out / "efigi").mkdir(parents=True, exist_ok=True)
    votes = pd.read_csv(args.data / "galaxy-zoo-2/vote_fractions.csv.gz")
    derive_classes(votes).to_csv(args.out / "classes.csv", index=False)
    efigi = pd.read_csv(args.data / "efigi/attributes.csv").rename(columns={"T": "t_type"})
    efigi = efigi.loc[efigi["t_type"] != DWARF_ELLIPTICAL, ["id", "t_type"]]
    efigi.to_csv(args.out / "t_types.csv", index=False)
    for name in efigi["id"] + ".png":
        with Image.open(args.efigi_images / name) as image:
            convert_efigi_image(image).save(args.out / "efigi" / name, compress_level=1)


if __name__ == "__main__":
    main()
