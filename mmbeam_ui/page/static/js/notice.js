// The one place where a failure is shown.

import { $ } from "./dom.js";

export function showError(error) {
  const notice = Object.assign($("#error"), { textContent: error.message, hidden: false });
  notice.scrollIntoView({ block: "nearest" });
}

export function clearError() {
  $("#error").hidden = true;
}
