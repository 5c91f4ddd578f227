// Numbers and times for people.

export const seconds = (time) => (time ? Date.parse(time) : Date.now()) / 1000;

export function duration(total) {
  const whole = Math.max(Math.round(total), 0);
  const parts = [[86400, Infinity, "d"], [3600, 24, "h"], [60, 60, "m"], [1, 60, "s"]]
    .map(([size, most, unit]) => [Math.floor(whole / size) % most, unit]);
  const first = parts.findIndex(([amount]) => amount > 0);
  if (first < 0) return "0s";
  return parts.slice(first, first + 2).filter(([amount]) => amount).map((part) => part.join("")).join(" ");
}

export const runTime = (job) => job.started_at && duration(seconds(job.ended_at) - seconds(job.started_at));
export const ago = (time) => `${duration(seconds() - seconds(time))} ago`;
export const fromNow = (time) => (seconds(time) <= seconds() ? "now" : `in ${duration(seconds(time) - seconds())}`);
export const moment = (time) => new Date(time).toLocaleString([], {dateStyle: "medium", timeStyle: "medium"});

export function number(value) {
  if (value === null || value === undefined) return "";
  const size = Math.abs(value);
  if (size !== 0 && (size < 0.001 || size >= 1e9)) return Number(value.toPrecision(3)).toExponential();
  return size >= 1000 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(4)));
}

export function bytes(amount) {
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), 4);
  return `${Number((amount / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const mebibytes = (amount) => bytes(amount * 2 ** 20);
export const percent = (value) => (value === null || value === undefined ? "" : `${Math.round(value)}%`);
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const words = (code) => (code ?? "").toLowerCase().replaceAll("_", " ");
export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
