// SPDX-License-Identifier: MIT
// Draws the page from the JSON in #data. Names are users' text: they only ever become text nodes.
'use strict';

const byId = id => document.getElementById(id);
const data = JSON.parse(byId('data').textContent);

const number = value => value.toLocaleString('en-US');
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
const percent = share => `${(100 * share).toFixed(share < 0.001 ? 3 : 1)}%`;
const sum = (list, of) => list.reduce((total, item) => total + of(item), 0);
const fileName = path => path.startsWith('/') ? path.slice(path.lastIndexOf('/') + 1) : path;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step && unit < units.length - 1; unit++)
    value /= step;
  return `${value < 1000 ? Number(value.toPrecision(3)) : Math.round(value)} ${units[unit]}`;
}
const duration = ns => scaled(ns, 1000, ['ns', 'µs', 'ms', 's']);
const size = bytes => scaled(bytes, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB']);

function add(parent, tag, className = '', text = '') {
  const element = parent.appendChild(document.createElement(tag));
  if (className)
    element.className = className;
  element.textContent = text;
  return element;
}

function place(element, left, width) {
  element.style.left = `${100 * left}%`;
  element.style.width = `${100 * width}%`;
}

function addTip(element, describe) {
  const tip = byId('tip');
  element.onmouseleave = () => { tip.hidden = true; };
  element.onmousemove = event => {
    tip.textContent = describe(event);
    tip.hidden = false;
    tip.style.left = 0;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
  };
}

function addName(plots, name, note, title = name) {
  const cell = add(plots, 'div', 'name');
  add(cell, 'div', '', name).title = title;
  add(cell, 'div', 'note', note);
}

// ticks: pairs of a position from 0 to 1 and its label.
function addAxis(plots, title, ticks) {
  add(plots, 'div', 'name note', title);
  const axis = add(plots, 'div', 'axis');
  for (const [at, label] of ticks) {
    const tick = add(axis, 'span', '', label);
    tick.style.left = `${100 * at}%`;
    tick.style.transform = `translateX(${at <= 0 ? 0 : at >= 1 ? -100 : -50}%)`;
  }
}

// The flame graph

const FRAME_HEIGHT = 20;
const FRAME_SHARE_MIN = 0.0005;

// A node's estimate is the sum of its samples' periods, and its latency is weighted likewise.
function buildTrees({names, nodes, samples}) {
  const all = [], roots = [];
  for (const [parent, name, estimate, latency] of nodes) {
    const node = {parent: all[parent], name: names[name], estimate, latency,
      samples: samples[all.length], children: []};
    (node.parent ? node.parent.children : roots).push(node);
    all.push(node);
  }
  for (const node of all)
    node.children.sort((a, b) => a.name < b.name ? -1 : a.name > b.name ? 1 : 0);
  return roots.sort((a, b) => b.samples - a.samples);
}

function frameColour(node) {
  if (!node.parent || !node.parent.parent)
    return node.parent ? '#b9cdea' : '#d3d9e2';
  let hash = 0;
  for (const letter of node.name)
    hash = (hash * 31 + letter.codePointAt(0)) % 9973;
  return `hsl(${14 + hash % 34} 90% ${66 + hash % 9}%)`;
}

function describeFrame(node, root) {
  const lines = [node.name, `${count(node.samples, 'sample')}, ${percent(node.estimate / root.estimate)}`];
  if (node.estimate !== node.samples)
    lines.push(`about ${count(node.estimate, 'event')}`);
  if (node.latency)
    lines.push(`${count(node.latency, 'cycle')} of latency, ${percent(node.latency / root.latency)}`);
  return lines.join('\n');
}

// What lies in or beneath a frame that matches, counted once.
function weightFound(root, weight, matches) {
  let found = 0;
  for (const todo = [root]; todo.length;) {
    const node = todo.pop();
    if (matches(node))
      found += node[weight];
    else
      node.children.forEach(child => todo.push(child));
  }
  return found;
}

function drawFlame(root, focus) {
  const flame = byId('flame'), search = byId('search').value.toLowerCase();
  const weight = focus.latency ? byId('weight').value : 'estimate';
  const matches = node => search && node.name.toLowerCase().includes(search);
  const above = [];
  let height = 0;

  function draw(node, depth, left, width) {
    const frame = add(flame, 'div', 'frame', node.name);
    place(frame, left, width);
    frame.style.bottom = `${depth * FRAME_HEIGHT}px`;
    frame.style.background = frameColour(node);
    frame.classList.toggle('above', depth < above.length);
    frame.classList.toggle('found', Boolean(matches(node)));
    frame.onclick = () => drawFlame(root, node);
    addTip(frame, () => describeFrame(node, root));
    height = Math.max(height, (depth + 1) * FRAME_HEIGHT);
  }

  flame.replaceChildren();
  byId('tip').hidden = true;
  for (let node = focus.parent; node; node = node.parent)
    above.unshift(node);
  above.forEach((node, depth) => draw(node, depth, 0, 1));
  for (const todo = [[focus, above.length, 0]]; todo.length;) {
    let [node, depth, left] = todo.pop();
    draw(node, depth, left, node[weight] / focus[weight]);
    for (const child of node.children) {
      if (child[weight] / focus[weight] >= FRAME_SHARE_MIN)
        todo.push([child, depth + 1, left]);
      left += child[weight] / focus[weight];
    }
  }
  flame.style.height = `${height}px`;

  byId('weight').hidden = !root.latency;
  byId('weight').onchange = byId('search').oninput = () => drawFlame(root, focus);
  byId('flame-note').textContent =
    search ? `${percent(weightFound(root, weight, matches) / root[weight])} matches` :
      'Click a frame to zoom.' +
      (data.flame.hidden ? ` ${count(data.flame.hidden, 'thin frame')} left out.` : '');
}

function showFlame() {
  const roots = buildTrees(data.flame), choice = byId('event');
  for (const root of roots)
    add(choice, 'option', '', `${root.name} (${number(root.samples)})`);
  choice.hidden = roots.length < 2;
  choice.onchange = () => drawFlame(roots[choice.selectedIndex], roots[choice.selectedIndex]);
  if (roots.length) {
    choice.onchange();
    return;
  }
  byId('weight').hidden = byId('search').hidden = true;
  byId('flame-note').textContent = 'There are no samples.';
}

// The heat map

const HEAT_COLOURS = [[84, 48, 150], [190, 55, 125], [249, 130, 60], [252, 245, 150]];
const HEAT_HEIGHT = 200;

function heatColour(share) {
  const at = share * (HEAT_COLOURS.length - 1), low = Math.min(Math.floor(at), HEAT_COLOURS.length - 2);
  const parts = HEAT_COLOURS[low].map((part, i) => part + (HEAT_COLOURS[low + 1][i] - part) * (at - low));
  return `rgb(${parts.map(Math.round).join(' ')})`;
}

function expandRow(pairs) {
  const row = new Array(data.heat.columns).fill(0);
  for (let i = 0; i < pairs.length; i += 2)
    row[pairs[i]] = pairs[i + 1];
  return row;
}

function describeCell(band, rows, event) {
  const box = event.target.getBoundingClientRect();
  const bin = (share, n) => Math.max(0, Math.min(Math.floor(share * n), n - 1));
  const row = bin((box.bottom - event.clientY) / box.height, rows.length);
  const column = bin((event.clientX - box.left) / box.width, data.heat.columns);
  const when = `${count(rows[row][column], 'event')} at ${duration(column * data.heat.column_ns)}`;
  if (band.objects)
    return when;
  const start = BigInt(band.start) + BigInt(row) * BigInt(band.row_bytes);
  return `${band.name}${band.by_offset ? '+' : ' at '}0x${start.toString(16)}, ` +
    `${size(Number(band.row_bytes))}\n${when}`;
}

function drawBand(band, height) {
  const rows = band.rows.map(expandRow), plots = byId('heat');
  const most = Math.max(...rows.map(row => Math.max(...row)));
  const note = band.objects ? '' : `, ${size(rows.length * Number(band.row_bytes))}`;

  addName(plots, band.objects ? count(band.objects, 'other object') : fileName(band.name),
    percent(band.estimate / sum(data.heat.bands, each => each.estimate)) + note,
    band.pid ? `${band.name} of process ${band.pid}` : band.name);
  const canvas = add(plots, 'canvas'), context = canvas.getContext('2d');
  canvas.width = data.heat.columns;
  canvas.height = rows.length;
  canvas.style.height = `${Math.max(height, rows.length, 34)}px`;
  rows.forEach((row, y) => row.forEach((events, x) => {
    if (!events)
      return;
    context.fillStyle = heatColour(Math.log(1 + events) / Math.log(1 + most));
    context.fillRect(x, rows.length - 1 - y, 1, 1);
  }));
  addTip(canvas, event => describeCell(band, rows, event));
}

function showHeat() {
  const {bands, columns, column_ns: columnNs} = data.heat;
  const rows = sum(bands, band => band.rows.length);

  byId('heat-note').textContent = bands.length ?
    'Addresses rise within each object. Brighter is busier.' :
    'No sample has a data address and a time; mem-loads and page-faults give them.';
  for (const band of bands)
    drawBand(band, Math.round(HEAT_HEIGHT * band.rows.length / rows));
  if (bands.length)
    addAxis(byId('heat'), 'time',
      [0, 0.25, 0.5, 0.75, 1].map(at => [at, at ? duration(at * columns * columnNs) : '0']));
}

// The latency histograms

function showLatencies() {
  const levels = data.latencies, plots = byId('latency');

  byId('latency-note').textContent = levels.length ?
    'By where the data was found.' : 'No sample has a latency; mem-loads gives one.';
  if (!levels.length)
    return;

  const octave = cycles => Math.log2(Math.max(cycles, 0.5));
  const low = Math.floor(Math.min(...levels.map(level => octave(level.bins[0][0]))));
  const high = Math.ceil(Math.max(...levels.map(level => octave(level.bins.at(-1)[1]))));
  const position = cycles => (octave(cycles) - low) / (high - low);

  for (const level of levels) {
    addName(plots, level.level, `${number(level.samples)}, mean ${number(level.mean)}`);
    const histogram = add(plots, 'div', 'histogram');
    const most = Math.max(...level.bins.map(bin => bin[2]));
    for (const [from, below, events] of level.bins) {
      const bin = add(histogram, 'div', 'bin');
      place(bin, position(from), position(below) - position(from));
      bin.style.height = `${100 * events / most}%`;
      addTip(bin, () => `${count(events, 'event')} of ${from} to ${below - 1} cycles`);
    }
  }

  const ticks = [];
  for (let at = Math.max(low, 0); at <= high; at += Math.ceil((high - low) / 6))
    ticks.push([position(2 ** at), number(2 ** at)]);
  addAxis(plots, 'cycles', ticks);
}

// The sharing table, which is the JSON of `dsctl report sharing`

const CELL_ENTRIES = 8;
const TRAFFIC = {
  hitm_estimate: 'estimated HitM', hitm: 'HitM', remote_hitm: 'remote', loads: 'loads', writes: 'writes',
};

const describeThread = ({comm = '[unknown]', tid}) => tid === undefined ? comm : `${comm} (${tid})`;
const describeCode = code =>
  (code.function ?? '[unknown]') + (code.line ? ` at ${fileName(code.line)}` : '');

// A global's name has its member already.
const describeData = ({object, site, data_type: type, member}) =>
  member && site ? `${type}.${member}, allocated in ${site}` :
    member && /^[[/]/.test(object) ? `${type}.${member} in ${object}` : object;

function showSharing() {
  const {lines, summary, omitted} = data.sharing;
  const varied = data.sharing.events.some(event => event.period_varied);
  const columns = Object.keys(TRAFFIC).filter(key =>
    lines.some(line => line[key]) && (varied || key !== 'hitm_estimate'));

  byId('sharing-note').textContent = summary;
  if (!lines.length)
    return;

  const table = add(byId('sharing'), 'table'), head = add(table, 'tr');
  ['line, offset', 'data', 'verdict'].forEach(title => add(head, 'th', '', title));
  columns.forEach(key => add(head, 'th', 'number', TRAFFIC[key]));
  ['threads', 'code'].forEach(title => add(head, 'th', '', title));

  function addRow(className, label, item) {
    const row = add(table, 'tr', className);
    add(row, 'td', '', label);
    add(row, 'td', '', describeData(item));
    add(row, 'td', /sharing|both/.test(item.verdict) ? 'alarm' : 'note', item.verdict);
    columns.forEach(key => add(row, 'td', 'number', key in item ? number(item[key]) : ''));
    for (const [list = [], describe] of [[item.threads, describeThread], [item.code, describeCode]]) {
      const cell = add(row, 'td');
      list.slice(0, CELL_ENTRIES).forEach(entry => add(cell, 'div', '', describe(entry)));
      if (list.length > CELL_ENTRIES)
        add(cell, 'div', 'note', `and ${number(list.length - CELL_ENTRIES)} more`);
    }
  }

  for (const line of lines) {
    addRow('line', line.addr, line);
    line.offsets.forEach(offset =>
      addRow('offset', `+${offset.offset}${'lock' in offset ? ' (lock)' : ''}`, offset));
  }
  if (omitted)
    add(byId('sharing'), 'p', 'note', `\`dsctl report sharing\` has ${count(omitted, 'more line')}.`);
}

// The types, which are the JSON of `dsctl report types`

const LINE_BYTES = 64;
const cost = item => item.latency_share ?? item.share ?? 0;

function drawParts(parent, parts) {
  const table = add(parent, 'table'), head = add(table, 'tr');
  const hottest = Math.max(...parts.map(cost));
  let nextLine = 0;

  ['line', 'offset', 'size', 'member', 'type', hottest ? 'share' : '', ''].forEach(
    title => add(head, 'th', '', title));
  for (const part of parts) {
    const line = Math.floor(part.offset / LINE_BYTES);
    const row = add(table, 'tr', line >= nextLine ? 'boundary' : '');
    [line >= nextLine ? line : '', part.offset, part.size].forEach(value => add(row, 'td', '', value));
    add(row, 'td', part.member ? '' : 'note', part.member ?? (part.hole ? '(hole)' : '(unknown)'));
    add(row, 'td', 'note', (part.align ? `alignas(${part.align}) ` : '') + (part.type ?? ''));
    add(row, 'td', '', cost(part) ? percent(cost(part)) : '');
    add(add(row, 'td', 'heat'), 'div').style.width = `${hottest && 100 * cost(part) / hottest}%`;
    nextLine = line + 1;
  }
}

function showTypes() {
  const {types, summary, omitted} = data.types;

  byId('types-note').textContent = summary;
  for (const type of types) {
    const box = add(byId('types'), 'details'), {layout, proposal} = type;
    add(box, 'summary', '', `${percent(cost(type))} of ${type.event}: ${type.data_type}` +
      (type.size ? `, ${size(type.size)}` : ''));
    add(box, 'p', 'note', `Touched by ${type.code.map(describeCode).join(', ')}.`);
    box.open = Boolean(layout) && type === types[0];
    if (layout)
      drawParts(box, layout);
    if (!proposal)
      continue;
    add(box, 'p', 'alarm', `This order, of ${proposal.size} bytes` +
      `${proposal.needs ? ` with ${proposal.needs}` : ''}, ${proposal.gain}.`);
    drawParts(box, proposal.order);
  }
  if (omitted)
    add(byId('types'), 'p', 'note', `\`dsctl report types\` has ${count(omitted, 'more type')}.`);
}

// The rest

function showLimits() {
  const untyped = data.types.types.length ? data.types.limits.filter(limit => limit.what === 'types') : [];
  const texts = [...data.sharing.limits, ...untyped].map(limit => limit.text);
  for (const text of texts.length ? texts : ['None: no loss, throttling, gap or missing name.'])
    add(byId('limits'), 'li', '', text);
}

function showFacts() {
  document.title = `${data.title} · dsd`;
  byId('title').textContent = data.title;
  byId('facts').textContent = [
    count(data.samples, 'sample') + (data.duration_ns ? ` in ${duration(data.duration_ns)}` : ''),
    data.when,
    data.source && `source: ${data.source}`,
    data.cpu,
  ].filter(Boolean).join(' · ');
}

showFacts();
showFlame();
showHeat();
showLatencies();
showTypes();
showSharing();
showLimits();
for (const id of ['heat', 'latency'])
  byId(id).parentNode.classList.toggle('wide', !data.heat.bands.length || !data.latencies.length);
