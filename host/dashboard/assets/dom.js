// Everything on the page is built here, from nodes and text. No string is ever read as markup.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

export const el = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(child => child || child === 0));
  return node;
}

export const table = (heads, rows) => el('table', {},
  el('thead', {}, el('tr', {}, heads.map(head => el('th', {}, head)))),
  el('tbody', {}, rows.map(cells => el('tr', {}, cells.map(cell => el('td', {}, cell))))));

export const code = text => el('code', {}, text);
export const hint = text => el('p', { class: 'hint' }, text);
export const problem = text => el('p', { class: 'problem', role: 'alert' }, text);
export const number = n => n.toLocaleString('en', { maximumFractionDigits: n < 10 ? 1 : 0 });

// A button is held down until its work is done, so a double click acts once.
export const button = (label, work) => el('button', {
  type: 'button',
  async click({ currentTarget }) {
    currentTarget.disabled = true;
    try { await work(); } finally { currentTarget.disabled = false; }
  },
}, label);

// Numbers that a double cannot hold keep their digits, where the browser can do that.
const exactly = (_, value, context) =>
  typeof value === 'number' && JSON.rawJSON && context.source.length > 16 && !context.source.includes('.') ? JSON.rawJSON(context.source) : value;

// api makes a GET, or with a body a POST.
export async function api(name, query = {}, body) {
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`,
    body && { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(body) });
  if (!response.headers.get('Content-Type')?.includes('json')) throw new Error(`The server answered ${response.status}.`);
  const answer = JSON.parse(await response.text(), exactly);
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// show puts into node what make gives, or else its error.
export async function show(node, make) {
  try { fill(node, await make()); } catch (error) { fill(node, problem(error.message)); }
}
