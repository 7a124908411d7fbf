// Reads one moment off every panel of a history at once, under the pointer or a finger.
const eventsAt = (history, tank) => history.events.filter((event) => event.tank < 0 || history.tanks[event.tank] === tank);

async function momentLines(history, tank, views, time) {
  const number = history.tanks.indexOf(tank);
  const columns = views.map((view) => view.flat().find((column) => column.start <= time && time < column.end));
  const figure = (value) => (+value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
  const over = async (series, column) => series && column && summarise(...(await Promise.all([series.low, series.high].map(valuesOf))), column);
  const mean = async (label, series, column, unit) => {
    const found = await over(series, column);
    return found?.mean != null && `${label} ${figure(found.mean)} ${unit}`;
  };
  const first = columns.find(Boolean) ?? { start: time, end: time };
  const when = (ms) => stamp(ms).slice(0, first.end - first.start < 30000 ? 19 : 16).replace("T", " ");
  const lines = [[
    first.end - first.start > DAY_MS / 24 ? `${when(first.start)} to ${when(first.end)}` : when(first.start),
    !columns.some(Boolean) && "no data",
    !history.controllers[0].inflows[number] && (await mean("inflow", tank.inflow, columns[0], "m³/s")),
    await mean("demand", tank.demand, columns[0], "m³/s"),
    await mean("tariff", history.price, columns[0], `${history.currency ?? ""} per kWh`),
  ]];
  const standing = eventsAt(history, tank).filter((event) => event.from < first.end && event.to > first.start);
  const told = (whose) => [...new Set(standing.filter((event) => event.label === whose).map((event) => event.text))];
  lines[0].push(...told("scenario"));
  for (const [place, controller] of history.controllers.entries()) {
    const column = columns[place];
    const level = await over(controller.levels[number], column);
    const parts = [`${controller.label}: ${level?.mean == null ? "no data" : `level ${level.mean.toFixed(2)} m`}`];
    if (level?.high - level?.low > 0.1) parts[0] += ` (${level.low.toFixed(2)} to ${level.high.toFixed(2)})`;
    for (const drive of tank.drives) {
      const setting = (await over(controller.settings[drive] && { low: controller.settings[drive], high: controller.settings[drive] }, column))?.mean;
      if (setting != null) parts.push(`${history.driveLabels[drive]} ${setting < 0.005 ? "off" : setting > 0.995 ? "on" : `${Math.round(100 * setting)}%`}`);
    }
    lines.push([...parts, await mean("inflow", controller.inflows[number], column, "m³/s"), ...told(controller.label)]);
  }
  return lines.map((parts) => parts.filter(Boolean).join(" · "));
}

function momentReader(plot, history) {
  const element = Object.assign(document.createElement("div"), { className: "moment" });
  const rule = document.createElement("div");
  // Or the chart would move under the mouse as the text arrives.
  if (!TOUCH) element.style.minHeight = `${1.5 * (history.controllers.length + 1) + 0.7}em`;
  rule.style.cssText = "position: absolute; width: 1px; background: #1c2530; pointer-events: none";
  let shown, latest = 0;
  const area = () => plot.querySelector(".nsewdrag[data-subplot=xy]").getBoundingClientRect();

  async function read(time) {
    const turn = ++latest;
    const lines = await momentLines(history, shown.tank, shown.views, time);
    if (turn !== latest) return;
    element.replaceChildren(...lines.map((textContent) => Object.assign(document.createElement("div"), { textContent })));
    const { left, top, width, height } = area(), [from, to] = shown.range;
    Object.assign(rule.style, { left: `${scrollX + left + (width * (time - from)) / (to - from)}px`, top: `${scrollY + top}px`, height: `${height}px` });
    plot.after(rule);
  }

  for (const type of ["pointermove", "pointerdown"]) {
    plot.addEventListener(type, ({ clientX }) => {
      const { left, width } = area(), [from, to] = shown.range;
      if (clientX >= left && clientX < left + width) read(from + ((to - from) * (clientX - left)) / width);
    });
  }
  for (const type of ["beforeprint", "resize"]) addEventListener(type, () => rule.remove());

  function follow(tank, views, range) {
    shown = { tank, views, range };
    element.textContent = `${TOUCH ? "Touch" : "Point at"} the chart to read that moment.`;
    rule.remove();
  }
  return { element, follow, read };
}
