// The tables that offers.py wrote into the page, and the helpers that all the other files use.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function unique(items) {
  return [...new Set(items)];
}

/** Returns an object's own entry. A visitor's text may be "constructor", which every object inherits. */
function lookUp(table, key) {
  return Object.hasOwn(table, key) ? table[key] : undefined;
}

function versionNumbers(version) {
  return (version.match(/\d+/g) ?? []).map(Number);
}

/** Orders dotted versions from old to new. A missing number counts as 0. */
function compareVersions(left, right) {
  const leftNumbers = versionNumbers(left);
  const rightNumbers = versionNumbers(right);
  const length = Math.max(leftNumbers.length, rightNumbers.length);
  for (let place = 0; place < length; place++) {
    const difference = (leftNumbers[place] ?? 0) - (rightNumbers[place] ?? 0);
    if (difference !== 0) return difference;
  }
  return 0;
}

/** Returns "a", "a or b", or "a, b or c". */
function listInWords(items, conjunction) {
  if (items.length < 2) return items.join("");
  return `${items.slice(0, -1).join(", ")} ${conjunction} ${items.at(-1)}`;
}

function createElement(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}
