// Submits a job, from a form or from a whole script.

import { OWN, SLURM, address, get, go, post, session } from "./api.js";
import { button, card, field, fill, form, h, heading, input, live, select, toast } from "./dom.js";

const SCRIPT = "#!/bin/bash\n#SBATCH --gpus=1\n#SBATCH --time=1:00:00\n\nnvidia-smi\n";

async function send(job) {
  const { job_id, job_submit_user_msg } = await post(`${SLURM}/job/submit`, { job });
  toast(`Submitted job ${job_id}. ${job_submit_user_msg}`);
  go(address(`/jobs/${job_id}`));
}

const folder = () =>
  field(
    "Working folder",
    input("current_working_directory", { value: session.home, required: true, pattern: "/.*" }),
    "The output is written here.",
  );
const count = (name, attributes) => input(name, { type: "number", min: 1, ...attributes });
const submit = () => h("button.primary", {}, "Submit");

function byForm([{ partitions }, datasets]) {
  const fields = [
    field(
      "Command",
      h("textarea", {
        name: "command",
        rows: 4,
        required: true,
        spellcheck: "false",
        placeholder: "srun python train.py",
      }),
    ),
    h(
      "div.fields",
      {},
      field("Name", input("name", { placeholder: "job" })),
      field("Partition", select("partition", [["", "The default"], ...partitions.map(({ name }) => [name])])),
      field("Account", input("account", { placeholder: "Your default" })),
      field("Nodes", count("nodes", { value: 1 })),
      field(
        "GPUs on each node",
        count("gpus", { min: 0, value: partitions.some((own) => own.gpus) ? 1 : 0 }),
      ),
      field("CPUs for each task", count("cpus_per_task", { placeholder: "The default" })),
      field("Memory on each node, GiB", count("memory", { placeholder: "The default" })),
      field("Time limit, minutes", count("time_limit", { placeholder: "The default" })),
    ),
    h(
      "div.columns",
      {},
      field(
        "Container image",
        input("container_image", { placeholder: "nvcr.io#nvidia/pytorch:24.05-py3" }),
        "The working folder is mounted in it. Leave it empty to run on the host.",
      ),
      folder(),
    ),
    datasets.length > 0 &&
      h(
        "fieldset.row",
        {},
        h("legend", {}, "Datasets"),
        datasets.map(({ name }) => h("label.chip", {}, input(`dataset:${name}`, { type: "checkbox" }), name)),
      ),
  ];
  return form(fields, submit(), async ({ command, gpus, memory, ...values }) => {
    if (/^#SBATCH/m.test(command))
      throw new Error(
        "The form's fields would override #SBATCH lines. Choose Script to submit a whole script.",
      );
    const entries = Object.entries(values);
    const [place, isDataset] = [values.current_working_directory, (entry) => entry[0].startsWith("dataset:")];
    const quoted = `'${place.replaceAll("'", "'\\''")}'`;
    return send({
      ...Object.fromEntries(entries.filter((entry) => !isDataset(entry))),
      name: values.name || "job",
      script: `${values.container_image ? `#!/bin/sh\ncd ${quoted} || exit` : "#!/bin/bash"}\n${command.replaceAll("\r", "")}\n`,
      tres_per_node: Number(gpus) ? `gres/gpu:${gpus}` : null,
      memory_per_node: memory ? memory * 1024 : null,
      container_mounts: values.container_image ? [place] : null,
      datasets: entries.filter(isDataset).map(([name]) => name.slice("dataset:".length)),
    });
  });
}

function byScript() {
  const script = h("textarea", { name: "script", rows: 16, required: true, spellcheck: "false" }, SCRIPT);
  const onchange = async (event) => (script.value = (await event.target.files[0]?.text()) ?? script.value);
  const fields = [
    field("Script", script, "Its #SBATCH lines count as they do for sbatch."),
    h("div.columns", {}, field("Or take it from a file", h("input", { type: "file", onchange })), folder()),
  ];
  return form(fields, submit(), (values) => send({ ...values, script: script.value }));
}

export function submitPage() {
  const ways = {
    Form: live(() => Promise.all([get(`${OWN}/cluster`), get(`${OWN}/datasets`)]), byForm),
    Script: byScript(),
  };
  const [tabs, body] = [h("div.row"), h("div")];
  const choose = (chosen) => {
    fill(
      tabs,
      Object.keys(ways).map((name) =>
        Object.assign(
          button(name, () => choose(name), ".chip"),
          { ariaPressed: String(name === chosen) },
        ),
      ),
    );
    fill(body, ways[chosen]);
  };
  choose("Form");
  return [heading("Submit a job", tabs), card(null, body)];
}
