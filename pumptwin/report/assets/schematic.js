// Puts a moment on what schematic.py drew. Lists follow the plant file, with null for no reading.
// `alarms` are as Alarm.to_dict gives them, the most urgent first.
function showState(root, { levels_m = [], settings = [], alarms = [] }) {
  const words = { spill: "spilling", reserve: "low", trip: "tripped", dry_running: "dry", cut_out: "cut out", hand: "hand", off: "isolated" };
  const alarmOf = new Map(alarms.toReversed().map((alarm) => [`${!!alarm.of_drive} ${alarm.part}`, alarm]));
  for (const part of root.querySelectorAll("[data-part]")) {
    const { tank, drive, height } = part.dataset;
    const alarm = alarmOf.get(`${!!drive} ${part.dataset.part}`);
    const value = tank ? levels_m[tank] : settings[drive];
    const word = words[alarm?.kind];
    part.setAttribute("class", [alarm?.priority, value == null ? "unknown" : drive && value > 0 && "running"].filter(Boolean).join(" "));
    if (tank) {
      part.style.setProperty("--fill", Math.min(Math.max(value / height || 0, 0), 1));
      const level = value == null ? "no reading" : `${value.toFixed(2)} m`;
      part.querySelector(".reading").textContent = word && part.closest(".card") ? `${word}, ${level}` : level;
    } else if (part.querySelector(".state")) {
      const setting = value == null ? "unknown" : value === 0 ? "off" : value === 1 ? "on" : `${Math.round(100 * value)}%`;
      part.querySelector(".state").textContent = word ?? setting;
    }
  }
}
