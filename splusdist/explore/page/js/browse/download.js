// The menu that downloads the selection as a table.

import { buildApiUrl } from "../api.js";
import { createElement } from "../dom.js";
import { waitForSubmissions } from "../input.js";
import { getSelectionParameters } from "../navigation.js";
import { run } from "../run.js";

const FORMAT_LABELS = { csv: "CSV", fits: "FITS", parquet: "Parquet" };
const MAX_FITS_COLUMNS = 999;

export function createDownloadMenu(rowCount) {
  /** `columns` is "main" or "all". */
  const createSection = (columns, title) => {
    const columnCount = run.download[columns];
    const isSupported = (format) => format !== "fits" || columnCount <= MAX_FITS_COLUMNS;
    const createLink = (format) => {
      const buildUrl = () => buildApiUrl("table", { ...getSelectionParameters(), columns, format });
      const onclick = async (event) => {
        event.preventDefault();
        await waitForSubmissions();
        createElement("a", { href: buildUrl(), download: true }).click();
      };
      return createElement("a.button", { href: buildUrl(), download: true, onclick }, FORMAT_LABELS[format]);
    };
    const content =
      rowCount * columnCount <= run.download.cells
        ? Object.keys(FORMAT_LABELS).filter(isSupported).map(createLink)
        : createElement("span.hint", {}, "Too large: add a filter, or use splusdist query.");
    return [createElement("h2", {}, title), createElement("div", {}, content)];
  };
  return createElement(
    "details.menu",
    {},
    createElement("summary.button", {}, "Download"),
    createElement("div", {}, createSection("main", "Main columns"), createSection("all", "All columns")),
  );
}
