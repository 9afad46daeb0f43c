// Requests to the server.

import { encodeQuery } from "./navigation.js";

export const buildApiUrl = (path, parameters = {}) => `api/${path}?${encodeQuery(parameters)}`;

export const getJson = (path, parameters, signal) =>
  fetchJson(buildApiUrl(path, parameters), { signal });

export function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  return fetchJson(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
}

async function fetchJson(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server is unreachable.");
  });
  if (response.ok) return response.json();
  const message = await response.text();
  throw new Error(message.charAt(0).toUpperCase() + message.slice(1));
}
