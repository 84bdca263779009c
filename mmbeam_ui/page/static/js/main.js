// Joins the form to the session.

import { $, button } from "./dom.js";
import { Media } from "./media.js";
import { modelsFor } from "./models.js";
import { Options } from "./options.js";
import { setup } from "./server.js";
import { Session } from "./session.js";

document.documentElement.dataset.theme = new URLSearchParams(location.search).get("__theme") ?? "";

const options = new Options();
const media = new Media({ onChange: refresh, onSaved: (file) => session.open(file) });
const session = new Session(media, options);
const examples = setup.examples.map((example) => {
  const prepare = (run) => load(example, run);
  const element = button(example.label, () => session.run({ prepare }));
  return { ...example, element: $("#examples").appendChild(element) };
});

function refresh(hasNewFiles) {
  if (hasNewFiles) options.forgetPlace();
  media.refresh();
  options.refresh(media.modalities);
  for (const { element, modality } of examples) {
    element.hidden = !modelsFor([]).some((model) => model.limits[modality]);
  }
  $("#examples").hidden = examples.every((example) => example.element.hidden);
}

async function load({ file, options: values }, run) {
  const content = await (await fetch(`page/examples/${file}`)).blob();
  if (run.isStopped) return;
  const attachment = media.attach(new File([content], file));
  options.write(values);
  media.set([attachment]);
  await attachment.ready;
  refresh(false);
}

$("#model").oninput = () => refresh(false);
$("#stop").onclick = () => session.stop();
$("#request").onsubmit = (event) => {
  event.preventDefault();
  session.run();
};
$("#request").onkeydown = (event) => {
  const sends = event.target === $("#prompt") ? !event.shiftKey : event.ctrlKey || event.metaKey;
  if (event.key === "Enter" && sends && !event.isComposing) $("#request").onsubmit(event);
};
$("#open").onclick = () => $("#saved-file").click();
$("#saved-file").onchange = ({ target }) => {
  session.open(target.files[0]);
  target.value = "";
};
refresh(false);
