// What a user has typed and not saved. It stays in this tab through Back, a reload and a new login.

import { storage, stored } from "./api.js";

const KEY = "tildemq drafts";
const LOGOUT = "tildemq logout";
const kept = storage("sessionStorage");

/** @returns {Record<string, unknown>} */
const all = () => JSON.parse(kept.getItem(KEY) ?? "{}");

/**
 * @template T
 * @param {Session} session
 * @param {string} name
 */
export function draft({ user }, name) {
  const key = JSON.stringify([user, name]);
  return {
    read: () => /** @type {T | undefined} */ (all()[key]),
    write: (/** @type {T | undefined} */ value) => kept.setItem(KEY, JSON.stringify({ ...all(), [key]: value })),
  };
}

/** In every tab, of which the others learn by a change to what they share. */
export function forgetDrafts() {
  kept.removeItem(KEY);
  stored.setItem(LOGOUT, String(Date.now()));
}

addEventListener("storage", ({ key }) => key === LOGOUT && kept.removeItem(KEY));
