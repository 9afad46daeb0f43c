// Formatting of numbers, names and angles.

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

export const formatBandName = (band) => band.replace("j0", "J0");

export const formatFlagName = ({ name }) =>
  name[0] + name.slice(1).toLowerCase().replaceAll("_", " ").replace("psf", "PSF").replace("petro", "Petro");

export const formatFixed = (value, decimals) =>
  value == null ? "–" : useUnicodeMinus(value.toFixed(decimals));

export function formatNumber(value, digits = 4) {
  if (typeof value !== "number") return String(value ?? "–");
  if (Number.isInteger(value) || Math.abs(value) >= 10 ** digits) return formatFixed(value, 0);
  const text = Math.abs(value) < 1e-4 ? value.toExponential(digits - 1) : value.toPrecision(digits);
  return useUnicodeMinus(text);
}

/** Format `value` to the second significant digit of `error`, if that is positive. */
export function formatWithError(value, error) {
  if (value == null || !(error > 0)) return formatNumber(value);
  const decimals = Math.min(Math.max(1 - Math.floor(Math.log10(error)), 0), 8);
  return `${formatFixed(value, decimals)} ± ${formatFixed(error, decimals)}`;
}

export function formatAngle(arcsec) {
  const [arcsecPerUnit, unit] = arcsec >= 3600 ? [3600, "°"] : arcsec >= 60 ? [60, "′"] : [1, "″"];
  return `${Number((arcsec / arcsecPerUnit).toFixed(1))}${unit}`;
}

export function formatPosition(ra, dec) {
  const sign = dec < 0 ? "−" : "+";
  return `${formatSexagesimal(ra / 15, 2, 24)} ${sign}${formatSexagesimal(Math.abs(dec), 1, 360)}`;
}

/** Remove the field name from a detected galaxy's id. */
export const shortenId = (id) => id.match(/_(J\d{6}\.\d+[-+]\d{6}\.\d+)$/)?.[1] ?? id;

/** Return about `targetCount` round values from `min` to `max`, and the decimals that they need. */
export function computeTicks(min, max, targetCount) {
  const minStep = (max - min) / targetCount;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const firstIndex = Math.ceil(min / step);
  const length = Math.floor(max / step) - firstIndex + 1;
  const decimals = Math.max(-Math.floor(Math.log10(step) + 1e-9), 0);
  return { values: Array.from({ length }, (_, index) => (firstIndex + index) * step), decimals };
}

const useUnicodeMinus = (text) => text.replace(/^-/, "−");

function formatSexagesimal(value, decimals, period) {
  const totalSeconds = (Math.round(value * 3600 * 10 ** decimals) / 10 ** decimals) % (3600 * period);
  const padInteger = (number) => String(Math.floor(number)).padStart(2, "0");
  const seconds = (totalSeconds % 60).toFixed(decimals).padStart(decimals + 3, "0");
  return `${padInteger(totalSeconds / 3600)}:${padInteger((totalSeconds / 60) % 60)}:${seconds}`;
}
