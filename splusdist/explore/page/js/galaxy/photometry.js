// A galaxy's magnitude in one band, or its upper limit on the flux.

const NANOMAGGY_ZERO_POINT = 22.5;
export const DETECTION_SIGMA = 2;

export const convertToMagnitude = (nanomaggies) => NANOMAGGY_ZERO_POINT - 2.5 * Math.log10(nanomaggies);

/** Return `{ mag, error, isUpperLimit }` in the band called `band`, or null without a measurement. */
export function getPhotometry(row, band) {
  const [flux, fluxError, mag, magError] = ["flux", "flux_err", "mag", "mag_err"].map(
    (quantity) => row[`${quantity}_${band}`],
  );
  if (flux != null && fluxError > 0 && flux < DETECTION_SIGMA * fluxError) {
    return { mag: convertToMagnitude(DETECTION_SIGMA * fluxError), error: 0, isUpperLimit: true };
  }
  return mag == null ? null : { mag, error: magError ?? 0, isUpperLimit: false };
}
