// All that decides what a page shows is in its address, so that it can be shared: #/jobs/17?rank=2.

export function here() {
  const [path, query] = location.hash.slice(1).split("?");
  const [section = "", id = ""] = path.split("/").filter(Boolean);
  return {section, id, query: Object.fromEntries(new URLSearchParams(query))};
}

export function address(section, id = "", query = {}) {
  const options = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${section}${id && `/${encodeURIComponent(id)}`}${options && `?${options}`}`;
}

export function changed(options) {
  const {section, id, query} = here();
  return address(section, id, {...query, ...options});
}

// For what is typed: it leaves no trail for the back button.
export function change(options) {
  location.replace(changed(options));
}
