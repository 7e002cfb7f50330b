import { reduceTree } from './charts.js';
import { api, button, code, el, hint, number, problem, show, table } from './dom.js';

// Each panel takes a card, which has the task's id, what the user may do, and act.

const pageSize = 100;

export async function tables({ task }) {
  const found = await api('tables', { task });
  if (!found.length) return hint('No table has been written yet.');
  return found.map(t => [
    el('h3', {}, t.name, t.partitionKeys.length > 0 && el('small', {}, ` partitioned by ${t.partitionKeys.join(', ')}`)),
    el('ul', { class: 'columns' }, t.columns.map(column => el('li', {}, code(column.name), el('small', {}, ` ${column.type}`)))),
  ]);
}

export async function deadLetters(card, skip = 0) {
  const letters = await api('dead-letters', { task: card.task, skip });
  if (!letters.length) return hint(skip ? 'There are no more.' : 'There are no dead letters.');
  const retry = (label, ids) => card.control && button(label, () => card.act('retry', { ids }, 'The retry is queued.'));
  const panel = el('div', {},
    el('div', { class: 'scroll' }, table(['Document', 'Transform', 'Place', 'Cause', 'Time', ''], letters.map(letter => [
      code(letter.id), letter.transform, [letter.place, letter.line].filter(Boolean).join(':'), letter.cause,
      new Date(letter.time).toLocaleString(), letter.transform && retry('Retry', [letter.id]),
    ]))),
    el('div', { class: 'actions' }, retry('Retry all', []),
      letters.length === pageSize && button('Next page', () => show(panel, () => deadLetters(card, skip + pageSize)))));
  return panel;
}

export async function groups({ task }) {
  const list = el('div', { class: 'scroll short' }), tree = el('div');
  const input = el('input', { placeholder: 'A key, as text or JSON', 'aria-label': 'Key' });
  const explain = key => show(tree, async () => [el('h3', {}, 'Reduce tree of ', code(key)), reduceTree(await api('tree', { task, key }))]);
  const page = after => show(list, async () => {
    const found = await api('groups', { task, after });
    if (!found.length) return hint('There are no groups.');
    return [
      table(['Key', 'Entries', 'Result', ''], found.map(group => [
        code(group.key), number(group.entries), group.failure ? problem(group.failure) : code(group.value), button('Tree', () => explain(group.key)),
      ])),
      found.length === pageSize && button('Next page', () => page(found.at(-1).key)),
    ];
  });
  await page('');
  return [el('div', { class: 'actions' }, input, button('Show tree', () => explain(input.value))), list, tree];
}

export async function testScript({ task }) {
  const sources = Object.entries(await api('scripts', { task }, {}));
  const script = el('textarea', { rows: 10, spellcheck: false, 'aria-label': 'Script' }, sources[0]?.[1] ?? 'loadToTest(noPartition(), this);');
  const id = el('input', { placeholder: 'Document id', 'aria-label': 'Document id' }), outcome = el('div');
  const test = () => show(outcome, async () => {
    const result = await api('test', { task }, { id: id.value, script: script.value });
    return [
      result.failure ? problem(result.failure) : el('h3', {}, `Rows: ${result.rowCount}`),
      result.rows.length > 0 && table(['Table', 'Keys', 'Values'], result.rows.map(row => [row.table, code(row.keys.join('/')), code(row.values)])),
      result.output && [el('h3', {}, 'Output'), el('pre', {}, result.output.join('\n'))],
      el('h3', {}, 'Document'), el('pre', {}, result.document),
    ];
  });
  const pickers = sources.length > 1 && sources.map(([name, source]) => button(name, () => { script.value = source; }));
  return [hint('A test delivers nothing and does not change the task.'), script, el('div', { class: 'actions' }, id, button('Test', test), pickers), outcome];
}
