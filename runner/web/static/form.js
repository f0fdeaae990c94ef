// Sends the form of a task's inputs, and shows the server's message beside each field that is wrong.
"use strict";

function showFaults(controls, faults) {
  for (const control of controls) {
    const fault = faults.get(control.dataset.input) ?? "";
    document.getElementById(`fault-${control.dataset.input}`).textContent = fault && sentence(fault);
    control.setAttribute("aria-invalid", Boolean(fault));
  }
  controls.find((control) => faults.has(control.dataset.input))?.focus();
}

document.addEventListener("submit", (event) => {
  const button = document.querySelector("#send button");
  if (button?.form !== event.target) return;
  event.preventDefault();
  const controls = [...button.form.querySelectorAll(".field :is(input, select)")];
  const text = (control) => (control.type === "checkbox" ? String(control.checked) : control.value);
  const inputs = Object.fromEntries(controls.map((control) => [control.dataset.input, text(control)]));
  act(button, async () => {
    const answer = await post("run/form", { task: JSON.parse(button.dataset.task), inputs });
    showFaults(controls, new Map(Object.entries(answer.fields ?? {})));
    return answer;
  });
});
