// The URL's query string, the "view", is the page's only state: every control navigates to another.

const LIST_PARAMETERS = ["where", "like", "unlike"];
const SELECTION_PARAMETERS = [...LIST_PARAMETERS, "q", "sky", "map", "sort", "descending"];

export function getView() {
  const parameters = new URLSearchParams(location.search);
  const lists = LIST_PARAMETERS.map((name) => [name, parameters.getAll(name)]);
  return { ...Object.fromEntries(parameters), ...Object.fromEntries(lists) };
}

/** Return the parameters of `view` that select and order galaxies. */
export function getSelectionParameters(view = getView()) {
  return Object.fromEntries(SELECTION_PARAMETERS.map((name) => [name, view[name]]));
}

/** Encode a query string. An array repeats its parameter; null and "" are omitted. */
export function encodeQuery(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter((value) => value != null && value !== "")
      .map((value) => [name, value]),
  );
  return new URLSearchParams(pairs).toString();
}

/** Return the URL of the current view with `changes`. A new selection resets the page number. */
export function buildViewUrl(changes) {
  const changesSelection = SELECTION_PARAMETERS.some((name) => name in changes);
  return `?${encodeQuery({ ...getView(), ...(changesSelection && { page: null }), ...changes })}`;
}

/** Return the ids of the galaxies from which links led to the current one, oldest first. */
export const getPreviousIds = () => history.state?.previousIds ?? [];

/** Navigate to the current view with `changes`. `previousIds` overrides the result of `getPreviousIds`. */
export function updateView(changes, previousIds = extendPreviousIds(changes)) {
  const url = buildViewUrl(changes);
  // With a duplicate history entry, the back button would have no visible effect.
  if (new URL(url, location).search !== location.search) history.pushState({ previousIds }, "", url);
  refreshView();
}

/** Remove a parameter from the current history entry, without rendering. */
export function removeViewParameter(name) {
  if (name in getView()) history.replaceState(history.state, "", buildViewUrl({ [name]: null }));
}

function extendPreviousIds(changes) {
  const [oldId, newId] = [getView().id, { ...getView(), ...changes }.id];
  if (!oldId || !newId) return [];
  return oldId === newId ? getPreviousIds() : [...getPreviousIds(), oldId];
}

export const refreshView = () => dispatchEvent(new PopStateEvent("popstate"));
