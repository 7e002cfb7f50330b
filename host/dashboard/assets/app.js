import { throughput } from './charts.js';
import { api, button, el, fill, hint, number, problem, show, table } from './dom.js';
import * as panels from './panels.js';

const cards = new Map();

function when(time) {
  if (!time) return '–';
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [size, unit] = [[86400, 'day'], [3600, 'hour'], [60, 'minute']].find(([s]) => Math.abs(seconds) >= 2 * s) ?? [1, 'second'];
  return el('time', { datetime: time, title: time }, new Intl.RelativeTimeFormat('en', { style: 'short', numeric: 'auto' }).format(Math.round(seconds / size), unit));
}

const lag = task => [task.lagSeconds > 0 && `${number(task.lagSeconds)} s`, task.lagBytes > 0 && `${number(task.lagBytes / 1024)} KiB`].filter(Boolean).join(', ') || 'none';

function figures(task) {
  const pairs = {
    Node: task.node ?? 'this one', Lag: lag(task), 'Last run': when(task.lastRun), 'Next run': when(task.nextRun), 'Last commit': when(task.lastCommit),
    Documents: number(task.documents), Rows: number(task.rows), Commits: number(task.commits), Retries: number(task.retries), 'Dead letters': number(task.deadLetters),
  };
  return el('dl', {}, Object.entries(pairs).map(([name, value]) => el('div', {}, el('dt', {}, name), el('dd', {}, value))));
}

// The controls of the whole task if transform is empty, else of that transform.
function controls(card, transform, disabled) {
  const what = transform ? `the transform "${transform}"` : `the whole task "${card.task}"`;
  return card.control && [
    button(disabled ? 'Enable' : 'Disable', () => card.act(disabled ? 'enable' : 'disable', { transform }, disabled ? 'Enabled.' : 'Disabled.')),
    button('Reset', () => confirm(`Reset ${what}? Every document will be processed and delivered again.`) && card.act('reset', { transform }, 'The reset is queued.')),
  ];
}

function transformState(t) {
  return [t.disabled ? 'disabled' : 'enabled', t.rebuilding && 'rebuilding', t.olderRows && 'older rows came from an older script'].filter(Boolean).join(', ');
}

function newCard(id, { read, control }) {
  const parts = Object.fromEntries(['title', 'actions', 'message', 'summary', 'transforms', 'tabs', 'panel'].map(name => [name, el('div', { class: name })]));
  const { title, actions, ...rest } = parts;
  const card = { task: id, read, control, parts, drawn: {}, node: el('section', { 'aria-label': id }, el('div', { class: 'top' }, title, actions), Object.values(rest)) };
  card.act = async (name, body, done) => {
    await show(parts.message, async () => { await api(name, { task: id }, body); return hint(done); });
    await refresh();
  };
  return card;
}

// Parts with buttons are drawn only when what they show has changed, so that a click or the focus is not lost.
function redraw(card, part, inputs, make) {
  const key = JSON.stringify(inputs);
  if (card.drawn[part] !== key) fill(card.parts[part], make());
  card.drawn[part] = key;
}

function tabs(card, task) {
  const all = [
    task.hasTables && ['Tables', panels.tables], task.hasGroups && ['Groups', panels.groups],
    ['Dead letters', panels.deadLetters], card.control && ['Test a script', panels.testScript],
  ].filter(Boolean).map(([label, panel]) => {
    const tab = button(label, () => {
      const open = tab.getAttribute('aria-pressed') !== 'true';
      all.forEach(other => other.setAttribute('aria-pressed', open && other === tab));
      const body = el('div');
      fill(card.parts.panel, open && body);
      return open && show(body, () => panel(card));
    });
    return tab;
  });
  return all;
}

function update(card, task) {
  fill(card.parts.title, el('h2', {}, task.id), el('span', { class: `phase ${task.healthy ? task.phase : 'failed'}` }, task.phase));
  fill(card.parts.summary, figures(task), throughput(task.history), task.error && problem(task.error));
  redraw(card, 'actions', task.disabled, () => card.control && [
    button('Run now', () => card.act('run', {}, 'Triggered.')),
    button('Test connection', () => card.act('ping', {}, 'The source and the sink answer.')),
    controls(card, '', task.disabled),
  ]);
  redraw(card, 'transforms', task.transforms, () => table(['Transform', 'Collections', 'State', ''],
    task.transforms.map(t => [t.name, t.collections?.join(', ') || 'all', transformState(t), controls(card, t.name, t.disabled)])));
  redraw(card, 'tabs', null, () => card.read && tabs(card, task));
}

async function refresh() {
  const notice = document.getElementById('notice');
  try {
    const overview = await api('tasks');
    notice.textContent = overview.control ? '' : overview.read ? 'Read only' : 'Counts and states only';
    for (const task of overview.tasks) {
      if (!cards.has(task.id)) {
        cards.set(task.id, newCard(task.id, overview));
        document.getElementById('tasks').append(cards.get(task.id).node);
      }
      update(cards.get(task.id), task);
    }
  } catch (error) {
    notice.textContent = `Not up to date: ${error.message}`;
  }
}

(async function poll() {
  await refresh();
  setTimeout(poll, 2000);
})();
