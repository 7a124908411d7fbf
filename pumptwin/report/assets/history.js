// Draws what history.py packed. Each view is thinned to about a column a pixel, with the extremes kept.
const COLUMNS = 700;
const DAY_MS = 86400000;
const WATER = "#2f7f9f";

async function unpack({ low, quantum, packed }) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / 4;
  const values = new Float64Array(count);
  for (let row = 0, level = 0; row < count; row++) {
    const step = planes[row] | (planes[count + row] << 8) | (planes[2 * count + row] << 16) | (planes[3 * count + row] << 24);
    level += (step >>> 1) ^ -(step & 1);
    values[row] = level ? low + (level - 1) * quantum : NaN;
  }
  return values;
}

// Plotly keeps groups in a plain object, where some names are taken.
const groupOf = (name) => `of ${name}`;
const valuesOf = (series) => (series.values ??= unpack(series));
// Plotly would read a number as the browser's local time.
const stamp = (ms) => new Date(ms).toISOString().slice(0, -1);
const instant = (text) => Date.parse(`${text.replace(" ", "T").replace(/T\d\d$/, "$&:00")}${text.length > 10 ? "Z" : ""}`);

// The rows in view, joined into columns, and the columns into stretches without a gap.
async function stretchesOf(controller, [from, to]) {
  const [starts, lengths, afterGap] = await Promise.all([controller.starts, controller.lengths, controller.afterGap].map(valuesOf));
  // Columns of whole days keep a daily cycle from beating against them.
  const least = (to - from) / COLUMNS;
  const width = least > DAY_MS / 6 ? Math.ceil(least / DAY_MS) * DAY_MS : least;
  const stretches = [];
  let column;
  for (let row = 0; row < starts.length; row++) {
    if (starts[row + 2] < from) continue;
    if (starts[row - 2] > to) break;
    const gap = afterGap[row] && starts[row] - column?.end > least / 2;
    if (!column || gap) stretches.push([]);
    if (!column || gap || Math.floor(starts[row] / width) > Math.floor(column.start / width)) {
      stretches.at(-1).push((column = { first: row, start: starts[row] }));
    }
    column.last = row;
    column.end = starts[row] + lengths[row];
  }
  for (const column of stretches.flat()) column.middle = stamp((column.start + column.end) / 2);
  return stretches;
}

function summarise(lows, highs, { first, last }) {
  let low = Infinity, high = -Infinity, sum = 0, count = 0;
  for (let row = first; row <= last; row++) {
    if (Number.isNaN(lows[row])) continue;
    low = Math.min(low, lows[row]);
    high = Math.max(high, highs[row]);
    sum += (lows[row] + highs[row]) / 2;
    count++;
  }
  return count ? { low, high, mean: sum / count } : { low: null, high: null, mean: null };
}

// Points of several stretches as one trace, broken between them.
function joined(stretches) {
  const points = stretches.flatMap((points) => [...points, [points.at(-1)[0], null]]);
  return { mode: "lines", x: points.map((p) => p[0]), y: points.map((p) => p[1]) };
}

async function bandTraces(series, stretches, { name, colour, showlegend = false, shape = "linear" }) {
  if (!series) return [];
  const [lows, highs] = await Promise.all([series.low, series.high].map(valuesOf));
  const parts = stretches.map((columns) => {
    const points = columns.map((column) => ({ x: column.middle, ...summarise(lows, highs, column) }));
    return [{ ...points[0], x: stamp(columns[0].start) }, ...points, { ...points.at(-1), x: stamp(columns.at(-1).end) }];
  });
  const outlines = parts.map((points) => {
    const known = points.filter((p) => p.low !== null);
    return known.length ? [...known.map((p) => [p.x, p.high]), ...known.reverse().map((p) => [p.x, p.low])] : [[points[0].x, null]];
  });
  return [
    {
      ...joined(outlines), name, legendgroup: groupOf(name), meta: "band", showlegend: false,
      fill: "toself", fillcolor: `${colour}24`, line: { color: `${colour}70`, width: 0.6, shape },
    },
    {
      ...joined(parts.map((points) => points.map((p) => [p.x, p.mean]))),
      name, legendgroup: groupOf(name), showlegend, line: { color: colour, width: 1.4, shape },
    },
  ];
}

async function totalTrace(series, stretches, { name, colour }) {
  const totals = await valuesOf(series);
  const before = (column) => totals[column.first - 1] ?? 0;
  const origin = before(stretches[0][0]);
  const parts = stretches.map((columns) => [
    [stamp(columns[0].start), before(columns[0]) - origin],
    ...columns.map((column) => [stamp(column.end), totals[column.last] - origin]),
  ]);
  return { ...joined(parts), name, legendgroup: groupOf(name), showlegend: false, line: { color: colour, width: 1.6 } };
}

// A strip for each pump, darker as it runs harder.
async function stripsTrace(controller, stretches, drives, firstStrip) {
  const columns = stretches.flatMap((columns) => [...columns, { start: columns.at(-1).end, first: 0, last: -1 }]);
  const settings = await Promise.all(drives.map((drive) => (controller.settings[drive] ? valuesOf(controller.settings[drive]) : [])));
  const z = settings.map((values) => columns.slice(0, -1).map((column) => summarise(values, values, column).mean));
  return {
    type: "heatmap", name: controller.name, legendgroup: groupOf(controller.name), z, zmin: 0, zmax: 1,
    x: columns.map((column) => stamp(column.start)),
    y: [...drives, null].map((_, strip) => firstStrip + strip - 0.5),
    colorscale: [[0, "#f4f6f9"], [1, controller.colour]], showscale: false, ygap: 2,
  };
}

function gapsTrace(stretches) {
  const boxes = stretches.slice(1).map((columns, number) => {
    const [from, to] = [stamp(stretches[number].at(-1).end), stamp(columns[0].start)];
    return [[from, 0], [from, 1], [to, 1], [to, 0]];
  });
  return {
    ...joined(boxes), name: "No data", yaxis: "y", showlegend: boxes.length > 0, line: { width: 0 }, legendrank: 2000,
    fill: "toself", fillpattern: { shape: "/", size: 6, solidity: 0.12, fgcolor: "#c5ccd5", bgcolor: "#ffffff00" },
  };
}

// A bar for each event, with a tick at its start so that the briefest shows.
function eventsTrace(events, whose, priority) {
  const bars = events.map((event) => [event.from, event.to].map((ms) => [stamp(ms), whose.indexOf(event.whose)]));
  const color = priority === "bad" ? "#c9372c" : "#e08a00";
  return { ...joined(bars), mode: "lines+markers", showlegend: false, line: { color, width: 8 }, marker: { symbol: "line-ns-open", size: 9, color, line: { width: 2 } } };
}

async function panelsOf(history, tank, views) {
  const { controllers } = history;
  const each = async (make) => (await Promise.all(controllers.map((c, number) => make(c, views[number], number)))).flat();
  const shared = (series, name, colour, shape) => bandTraces(series, views[0], { name, colour, shape });
  const strips = controllers.flatMap((c) => tank.drives.map((drive) => [c.name, history.drives[drive]]));
  const room = NARROW ? 9 : 22;
  const short = (name) => (name.length > room && !name.includes("&") ? `…${name.slice(1 - room)}` : name);
  const number = history.tanks.indexOf(tank);
  const fed = controllers.some((c) => c.inflows[number]);
  const inflow = fed ? "Inflow with that from upstream" : tank.inflow && "Inflow";
  const flows = [inflow, tank.demand && (inflow ? "demand (brown)" : "Demand")].filter(Boolean);
  const events = eventsAt(history, tank);
  const whose = [...new Set(events.map((event) => event.whose))];
  const [costs, overflows] = await Promise.all(["cost", "overflow"].map((total) => Promise.all(controllers.map((c) => valuesOf(c[total])))));
  return [
    {
      title: history.tanks.length > 1 ? `Level of ${tank.label}, m` : "Level, m", height: NARROW ? 200 : 270, axis: { range: [0, tank.height * 1.07] }, limits: tank.limits,
      traces: await each((c, view) => bandTraces(c.levels[number], view, { ...c, showlegend: true })),
    },
    events.length && {
      title: "Faults and alarms", height: Math.max(16 * whose.length, 24),
      axis: { range: [whose.length - 0.5, -0.5], showgrid: false, zeroline: false, tickfont: { size: 11 }, tickvals: whose.map((_, strip) => strip), ticktext: whose.map(short) },
      traces: ["warning", "bad"].map((priority) => eventsTrace(events.filter((event) => event.priority === priority), whose, priority)),
    },
    strips.length && {
      title: "Pumps and valves, off (pale) to full (dark)",
      height: Math.min(Math.max(16 * strips.length, 32), 400),
      axis: {
        range: [strips.length - 0.5, -0.5], showgrid: false, zeroline: false, tickfont: { size: 11 },
        tickvals: strips.map((_, strip) => strip),
        ticktext: strips.map(([owner, drive]) => (controllers.length > 1 ? `${short(owner)} · ${short(drive)}` : short(drive))),
      },
      traces: await each((c, view, place) => stripsTrace(c, view, tank.drives, place * tank.drives.length)),
    },
    flows.length && {
      title: `${flows.join(" and ")}, m³/s${history.flowScale === 1 ? "" : ` (scaled by ${history.flowScale})`}`, height: 110, axis: { rangemode: "tozero" },
      traces: [...(fed ? await each((c, view) => bandTraces(c.inflows[number], view, c)) : await shared(tank.inflow, "Inflow", WATER)), ...(await shared(tank.demand, "Demand", "#8a5a2b"))],
    },
    history.price && { title: `Tariff, ${history.currency ?? "price"} per kWh`, height: 70, axis: { rangemode: "tozero" }, traces: await shared(history.price, "Tariff", "#8c7a1c", "hvh") },
    costs.some((totals) => totals.at(-1)) && { title: `Plant's cost so far${history.currency ? `, ${history.currency}` : ""}`, height: 130, axis: { tickformat: ",~r" }, traces: await each((c, view) => totalTrace(c.cost, view, c)) },
    overflows.some((totals) => totals.at(-1)) && {
      title: "Plant's overflow so far, m³", height: 80, axis: { rangemode: "nonnegative", tickformat: ",~r" },
      traces: await each((c, view) => totalTrace(c.overflow, view, c)),
    },
  ].filter(Boolean);
}

// Spans in time order, with those that overlap made one.
function merged(spans) {
  const whole = [];
  for (const { from, to } of spans) {
    if (from <= whole.at(-1)?.to) whole.at(-1).to = Math.max(whole.at(-1).to, to);
    else whole.push({ from, to });
  }
  return whole;
}

function layoutOf(panels, range, faults) {
  const between = 34;
  const height = panels.reduce((sum, panel) => sum + panel.height + between, 0);
  const layout = {
    template: TEMPLATE, height: height + 90, margin: { l: NARROW ? 44 : 64, r: NARROW ? 4 : 16, t: 40, b: 50 }, hovermode: false, uirevision: "kept", plot_bgcolor: "#ffffff00",
    showlegend: true, legend: { orientation: "h", x: 0, y: 1, yref: "paper", yanchor: "bottom" }, annotations: [],
    shapes: merged(faults).map(({ from, to }) => ({ type: "rect", yref: "paper", y0: 0, y1: 1, x0: stamp(from), x1: stamp(to), fillcolor: "#e08a001c", line: { width: 0 }, layer: "below" })),
    xaxis: { type: "date", range: range.map(stamp), anchor: "y", showline: true },
    yaxis: { range: [0, 1], visible: false, fixedrange: true },
  };
  let top = height;
  panels.forEach((panel, number) => {
    const axis = `y${number + 2}`;
    top -= between;
    layout[`yaxis${number + 2}`] = { domain: [(top - panel.height) / height, top / height], fixedrange: true, ...panel.axis };
    const label = { showarrow: false, xref: "paper", yanchor: "bottom" };
    layout.annotations.push({ ...label, text: `<b>${panel.title}</b>`, x: 0, xshift: NARROW ? -40 : 0, xanchor: "left", yref: "paper", y: top / height, yshift: 2 });
    for (const { name, level, hard } of panel.limits ?? []) {
      const color = hard ? "#c9372c" : "#5b6675";
      layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, yref: axis, y0: level, y1: level, line: { color, width: 1, dash: hard ? "dash" : "dot" } });
      layout.annotations.push({ ...label, text: name, x: hard ? 1 : 0, xanchor: hard ? "right" : "left", yref: axis, y: level, font: { color, size: 11 } });
    }
    for (const trace of panel.traces) trace.yaxis = axis;
    top -= panel.height;
  });
  return layout;
}

// When any controller had its highest level in a tank, or with a sign of -1 its lowest.
async function timeOfExtreme(history, tank, sign) {
  let best = -Infinity, time;
  for (const controller of history.controllers) {
    const series = controller.levels[history.tanks.indexOf(tank)];
    if (!series) continue;
    const [levels, starts] = await Promise.all([sign > 0 ? series.high : series.low, controller.starts].map(valuesOf));
    levels.forEach((level, row) => {
      if (sign * level > best) [best, time] = [sign * level, starts[row]];
    });
  }
  return time;
}

async function showHistory(plot, history) {
  const [starts, lengths] = await Promise.all([history.controllers[0].starts, history.controllers[0].lengths].map(valuesOf));
  // What really happened in a trial may lie before or after all that was compared.
  const whole = [Math.min(starts[0], ...history.events.map(({ from }) => from)), Math.max(starts.at(-1) + lengths.at(-1), ...history.events.map(({ to }) => to))];
  const moment = momentReader(plot, history);
  let range = whole, tank = history.tanks[history.firstTank], latest = 0;

  async function draw() {
    const turn = ++latest;
    const views = await Promise.all(history.controllers.map((controller) => stretchesOf(controller, range)));
    const panels = await panelsOf(history, tank, views);
    if (turn !== latest) return;
    const layout = layoutOf(panels, range, eventsAt(history, tank).filter((event) => event.fault).slice(0, 200));
    layout.xaxis.uirevision = turn;
    plot.style.height = `${layout.height}px`;
    moment.follow(tank, views, range);
    await Plotly.react(plot, [gapsTrace(views[0]), ...panels.flatMap((panel) => panel.traces)], layout, { ...CONFIG, doubleClick: "autosize", modeBarButtonsToRemove: [...CONFIG.modeBarButtonsToRemove, "resetScale2d"] });
  }

  function look(length, middle = (range[0] + range[1]) / 2) {
    length = Math.min(Math.max(length, 10), whole[1] - whole[0]);
    const from = Math.min(Math.max(middle - length / 2, whole[0]), whole[1] - length);
    range = [from, from + length];
    return draw();
  }

  const controls = Object.assign(document.createElement("div"), { className: "controls" });
  const button = (textContent, onclick) => controls.append(Object.assign(document.createElement("button"), { textContent, onclick }));
  const choice = Object.assign(document.createElement("select"), { ariaLabel: "Tank" });
  if (history.tanks.length > 1) {
    choice.append(...history.tanks.map((each) => new Option(each.name, "", false, each === tank)));
    choice.onchange = () => ((tank = history.tanks[choice.selectedIndex]), draw());
    controls.append("Tank", choice);
  }
  button("Whole run", () => look(Infinity));
  for (const [name, days] of [["Year", 365], ["Month", 30], ["Week", 7], ["Day", 1], ["Hour", 1 / 24], ["5 min", 1 / 288]]) {
    if (10 * lengths[0] <= days * DAY_MS && days * DAY_MS < whole[1] - whole[0]) button(name, () => look(days * DAY_MS));
  }
  for (const [name, sign] of [["Earlier", -1], ["Later", 1]]) {
    button(name, () => look(range[1] - range[0], (range[0] + range[1]) / 2 + sign * (range[1] - range[0])));
  }
  for (const [name, sign] of [["Highest level", 1], ["Lowest level", -1]]) {
    button(name, async () => look(Math.min(3 * DAY_MS, (whole[1] - whole[0]) / 5), await timeOfExtreme(history, tank, sign)));
  }
  plot.before(controls, moment.element);
  plot.parentNode.addEventListener("look", async ({ detail: [place, from, to] }) => {
    if (place >= 0) tank = history.tanks[(choice.selectedIndex = place)];
    await look(Math.max(3 * (to - from), Math.min(DAY_MS / 2, (whole[1] - whole[0]) / 5)), (from + to) / 2);
    moment.read((from + to) / 2);
  });

  await draw();
  plot.on("plotly_relayout", (change) => {
    if (change["xaxis.autorange"]) return look(Infinity);
    if (!Object.keys(change).some((key) => key.startsWith("xaxis.range"))) return;
    const [from, to] = plot.layout.xaxis.range.map(instant);
    look(to - from, (from + to) / 2);
  });
}
