import { code, el, fill, hint, number, problem, svg, table } from './dom.js';

// throughput draws the rates between a task's samples.
export function throughput(history) {
  const width = 520, height = 110, top = 22, bottom = height - 16;
  const times = history.map(point => Date.parse(point.time));
  const rates = field => history.slice(1).map((point, i) => (point[field] - history[i][field]) * 1000 / (times[i + 1] - times[i]));
  const series = { read: rates('read'), rows: rates('rows') };
  const peak = Math.max(1, ...series.read, ...series.rows);
  const span = Math.max(times.at(-1) - times[1] || 0, 1);
  const points = values => values.map((rate, i) => `${(times[i + 1] - times[1]) / span * width},${bottom - rate / peak * (bottom - top)}`).join(' ');
  const latest = field => number(series[field].at(-1) ?? 0);
  return svg('svg', { class: 'chart', viewBox: `0 0 ${width} ${height}`, role: 'img', 'aria-label': 'Throughput' },
    [top, bottom].map(y => svg('line', { x1: 0, x2: width, y1: y, y2: y })),
    Object.entries(series).map(([name, values]) => svg('polyline', { class: name, points: points(values) })),
    svg('text', { x: 0, y: 14 }, `peak ${number(peak)}/s`),
    svg('text', { x: width - 260, y: 14, class: 'read' }, `${latest('read')} changes/s`),
    svg('text', { x: width, y: 14, class: 'rows', 'text-anchor': 'end' }, `${latest('rows')} rows/s`),
    svg('text', { x: 0, y: height - 3 }, span < 120e3 ? `${Math.round(span / 1e3)} s ago` : `${Math.round(span / 60e3)} min ago`),
    svg('text', { x: width, y: height - 3, 'text-anchor': 'end' }, 'now'));
}

const box = { width: 290, height: 40, column: 340, row: 48 };
const shownAtFirst = 6;

// reduceTree draws a group's tree from left to right. Choosing a node shows its whole result.
export function reduceTree(root) {
  const picture = el('div', { class: 'scroll' }), detail = el('div');
  const shown = new Map();
  let chosen = root;

  const resultOf = node => node.failure ?? JSON.stringify(node.result);
  function drawBox(depth, y, style, title, text, choose) {
    const act = () => { choose(); draw(); };
    return svg('g', {
      class: style, transform: `translate(${depth * box.column + 1},${y + 1})`, tabindex: 0, role: 'button',
      click: act, keydown: event => event.key === 'Enter' && act(),
    },
    svg('rect', { width: box.width, height: box.height, rx: 5 }),
    svg('text', { x: 8, y: 16, class: 'title' }, title),
    svg('text', { x: 8, y: 32 }, text.length > 40 ? `${text.slice(0, 39)}…` : text));
  }

  function draw() {
    const shapes = [];
    let rows = 0, deepest = 0;
    // place returns the node's y, which is midway between its children.
    function place(node, depth) {
      deepest = Math.max(deepest, depth);
      const children = node.children ?? [], count = shown.get(node) ?? shownAtFirst;
      const ys = children.slice(0, count).map(child => place(child, depth + 1));
      if (children.length > count) {
        ys.push(rows++ * box.row);
        shapes.push(drawBox(depth + 1, ys.at(-1), 'more', `${children.length - count} more`, 'Show more of them', () => shown.set(node, count * 4)));
      }
      const y = ys.length ? (ys[0] + ys.at(-1)) / 2 : rows++ * box.row;
      const from = depth * box.column + box.width, to = (depth + 1) * box.column, middle = box.height / 2;
      shapes.push(ys.map(end => svg('path', { d: `M${from},${y + middle} C${to},${y + middle} ${from},${end + middle} ${to},${end + middle}` })));
      const kind = depth === 0 ? 'Result' : children.length ? 'Branch' : 'Leaf';
      const style = `${node === chosen ? 'chosen' : ''} ${node.failure ? 'failed' : ''}`;
      shapes.push(drawBox(depth, y, style, `${kind} of ${number(node.entries)} ${node.entries === 1 ? 'entry' : 'entries'}`, resultOf(node), () => { chosen = node; }));
      return y;
    }
    place(root, 0);
    fill(picture, svg('svg', { class: 'tree', width: deepest * box.column + box.width + 2, height: rows * box.row }, shapes));
    fill(detail, chosen.failure ? problem(chosen.failure) : el('pre', {}, resultOf(chosen)),
      chosen.leaf && el('div', { class: 'scroll' }, table(['Document', 'Entry'], chosen.leaf.map(entry => [code(entry.document), code(JSON.stringify(entry.value))]))),
      chosen.children && hint('Choose a leaf to see its entries.'));
  }
  draw();
  return el('div', {}, picture, detail);
}
